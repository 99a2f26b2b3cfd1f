"""Common stage 0 options and steps for corpora without published trial lists."""

import logging
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from sayso.core.errors import SaysoError
from sayso.core.script import Parser
from sayso.corpus.folds import SpeakerSplit, pool_fold_protocols, split_into_folds
from sayso.corpus.protocol import (
    MIN_SPEAKERS_PER_SET,
    CorpusProtocol,
    ProtocolSettings,
    choose_set_size,
    clear_unusable_sessions,
    make_protocol,
    split_speakers,
)
from sayso.corpus.tree import (
    compute_tree_stamp,
    is_tree_current,
    write_data_tree,
    write_evaluation_set,
    write_train_set,
)
from sayso.corpus.utterance import Utterance, drop_duplicate_and_unreadable_utterances, read_source_samples
from sayso.io.data.tree import format_fold_name
from sayso.io.fingerprints import get_file_stamps
from sayso.io.lexicon import Lexicon, write_lexicon
from sayso.io.tables import format_examples

log = logging.getLogger("sayso")

MAX_SPEAKERS_PER_SET = 200


class _RecipeParser(Parser):
    def error(self, message: str) -> NoReturn:
        if message.endswith("required: --corpus"):
            message = "--corpus is required. If the data tree is already prepared, use ./run.sh --stage 1."
        super().error(message)


def make_recipe_parser(description: str | None, corpus_help: str = "the directory of the extracted corpus") -> Parser:
    """Return a parser with the positional argument `data` and the required option --corpus."""
    parser = _RecipeParser(description=description)
    parser.add_argument("data", type=Path, help="the data tree to write")
    parser.add_argument("--corpus", type=Path, required=True, help=corpus_help)
    return parser


def add_protocol_options(parser: Parser, enrollment: int = ProtocolSettings.utterances_per_model) -> None:
    """Add the speaker split and trial options to `parser`. `enrollment` is the default of --enrollment."""
    group = parser.add_argument_group("protocol")
    for name in ("dev", "eval"):
        group.add_argument(
            f"--{name}-speakers",
            type=make_min_int_parser(0),
            help="speakers in the set; 0 omits it (default: about a fifth of all speakers)",
        )
    for flag, minimum, default, help_text in (
        ("--enrollment", 1, enrollment, "enrollment utterances per model"),
        ("--max-trials", 10, ProtocolSettings.max_trials, "maximum number of trials per set"),
        ("--seed", 0, ProtocolSettings.seed, "random seed of the speaker split and the trials"),
    ):
        group.add_argument(
            flag, type=make_min_int_parser(minimum), default=default, help=f"{help_text} (default: %(default)s)"
        )
    group.add_argument(
        "--folds", type=make_min_int_parser(2), help="number of cross-validation folds; every speaker is evaluated once"
    )


def make_min_int_parser(minimum: int) -> Callable[[str], int]:
    """Return an argparse type function that accepts integers >= `minimum`."""

    def parse_int(text: str) -> int:
        if int(text) < minimum:
            raise ArgumentTypeError(f"must be at least {minimum}, got {text}")
        return int(text)

    return parse_int


def prepare_data_tree(
    args: Namespace,
    utterances: Sequence[Utterance],
    *,
    text_dependent: bool,
    lexicon: Lexicon | None = None,
    published: dict[str, str] | None = None,
    prompted: bool = False,
) -> None:
    """Split the speakers of `utterances`, generate each set's protocol, and write the data tree `args.data`.

    `published` maps speakers to sets if the corpus defines a split. --dev-speakers or --eval-speakers overrides it.
    """
    settings = ProtocolSettings(
        text_dependent and not prompted, args.enrollment, args.max_trials, seed=args.seed, is_prompted=prompted
    )
    sizes = {"dev": args.dev_speakers, "eval": args.eval_speakers}
    if args.folds and args.eval_speakers is not None:
        raise SaysoError(
            f"--folds {args.folds} and --eval-speakers {args.eval_speakers} are mutually exclusive: --folds evaluates "
            "every speaker. Remove one option."
        )
    if lexicon is not None:
        check_lexicon_coverage(lexicon, utterances)
    file_stamps = get_file_stamps(utterance.audio for utterance in utterances)
    stamp = compute_tree_stamp(
        utterances, file_stamps, settings, sizes, lexicon and lexicon.pronunciations, published, args.folds
    )
    if is_tree_current(args.data, stamp):
        return
    with write_data_tree(args.data, stamp) as staging_directory:
        sources = [utterance.source for utterance in utterances]
        utterances = clear_unusable_sessions(
            drop_duplicate_and_unreadable_utterances(utterances, read_source_samples(sources))
        )
        default_size = choose_set_size(
            utterances,
            settings,
            set_count=2,
            min_speaker_count=MIN_SPEAKERS_PER_SET,
            max_speaker_count=MAX_SPEAKERS_PER_SET,
        )
        speaker_counts = {name: default_size if size is None else size for name, size in sizes.items()}
        if args.folds:
            splits, settings = split_into_folds(utterances, args.folds, speaker_counts["dev"], settings)
            fold_protocols = [
                _write_tree(staging_directory / format_fold_name(fold_number), split, settings, lexicon)
                for fold_number, split in enumerate(splits, 1)
            ]
            log.info("All folds:")
            write_evaluation_set(
                staging_directory, "eval", pool_fold_protocols([protocols["eval"] for protocols in fold_protocols])
            )
        elif published is not None and set(sizes.values()) == {None}:
            split: SpeakerSplit = {"train": [], "dev": [], "eval": []}
            for utterance in utterances:
                split[published[utterance.speaker]].append(utterance)
            _write_tree(staging_directory, split, settings, lexicon)
        else:
            _write_tree(staging_directory, split_speakers(utterances, speaker_counts, settings), settings, lexicon)


def _write_tree(
    tree_directory: Path, split: SpeakerSplit, settings: ProtocolSettings, lexicon: Lexicon | None
) -> dict[str, CorpusProtocol]:
    """Write the sets of `split` and `lexicon` to `tree_directory`, and return the protocols by set name."""
    if len({utterance.speaker for utterance in split["train"]}) == 1:
        speakers = sorted({utterance.speaker for utterances in split.values() for utterance in utterances})
        raise SaysoError(
            f"Only one speaker would be left for training, out of {len(speakers)}: {format_examples(speakers)}. Check "
            "that these are speaker ids, not regions or other groups. Add speakers, or reduce --dev-speakers or "
            "--eval-speakers."
        )
    write_train_set(tree_directory, split["train"])
    protocols = {
        name: make_protocol(name, utterances, settings) for name, utterances in split.items() if name != "train"
    }
    for name, protocol in protocols.items():
        write_evaluation_set(tree_directory, name, protocol)
    if lexicon is not None:
        write_lexicon(tree_directory / "lexicon.txt", lexicon)
    return protocols


def check_lexicon_coverage(lexicon: Lexicon, utterances: Sequence[Utterance]) -> None:
    """Raise SaysoError if a transcript of `utterances` contains a word that is not in `lexicon`."""
    if audio_by_missing_word := lexicon.first_missing({utterance.audio: utterance.text for utterance in utterances}):
        word, audio = next(iter(audio_by_missing_word.items()))
        raise SaysoError(
            f"{audio}: the word {word!r} is not in the lexicon. All missing words: "
            f"{' '.join(sorted(audio_by_missing_word))}. Correct the transcripts, or add the words to the lexicon."
        )
