#!/usr/bin/env python3
"""Prepare a data tree from RSR2015: part 1 (three-session passphrases) or part 3 (prompted digits)."""

import re
from pathlib import Path

from sayso.local import (
    AudioFileIndex,
    SaysoError,
    Utterance,
    check_lexicon_coverage,
    list_matching_paths,
    make_recipe_parser,
    read_indexed_set,
    read_lexicon,
    read_table,
    run_main,
    write_data_tree,
    write_evaluation_set,
    write_lexicon,
    write_train_set,
)

UTTERANCE_NAME_PATTERN = re.compile(r"(?P<speaker>[mf]\d{3})_(?P<session>\d\d)_(?P<phrase>\d{3})")
PHRASE_IDS_BY_PART = {1: range(1, 31), 3: range(61, 74)}
LIST_PREFIX_BY_PART = {1: "3sesspwd", 3: "3seq10"}  # file name prefix of the enrollment lists
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def find_list_paths(key_directory: Path, corpus_part: int, set_name: str) -> list[tuple[Path, Path]]:
    """Return the (.trn, .ndx) paths of `set_name` for each gender.

    Hyphens and underscores in file names are ignored, because they differ between corpus releases.
    """
    path_pairs = []
    for gender in "fm":
        prefix_patterns = {
            "trn": LIST_PREFIX_BY_PART[corpus_part],
            "ndx": LIST_PREFIX_BY_PART[corpus_part] if corpus_part == 1 else ".*",
        }
        trn_paths, ndx_paths = (
            [
                path
                for path in list_matching_paths(key_directory / extension, f"*.{extension}")
                if re.fullmatch(f"{prefix_pattern}{set_name}{gender}", re.sub("[-_]", "", path.stem))
            ]
            for extension, prefix_pattern in prefix_patterns.items()
        )
        if trn_paths or ndx_paths:
            if not len(trn_paths) == len(ndx_paths) == 1:
                raise SaysoError(
                    f"{key_directory}: expected one .trn and one .ndx file for {set_name}_{gender}, "
                    f"got {len(trn_paths)} and {len(ndx_paths)}. Keep exactly one of each."
                )
            path_pairs.append((trn_paths[0], ndx_paths[0]))
    return path_pairs


def convert_digits_to_words(digits: str, location: str) -> str:
    """Return a digit string such as "4-0-7" as English words. `location` prefixes the error message."""
    if not re.fullmatch(r"[0-9]([-_ ]?[0-9])*", digits):
        raise SaysoError(f"{location}: expected digits such as 4-0-7-1-9, got '{digits[:50]}'.")
    return " ".join(DIGITS[int(digit)] for digit in digits if digit.isdigit())


def read_texts(corpus_part: int, path: Path | None) -> dict[str, str]:
    """Return the transcripts in `path`, keyed by phrase id in part 1.

    In part 3 the key is SESSION_PHRASE, because the digits differ between sessions.
    """
    if path is None:
        return {f"{phrase_id:03d}": f"phrase{phrase_id:03d}" for phrase_id in PHRASE_IDS_BY_PART[1]}
    table = read_table(path)
    if corpus_part == 1:
        return {phrase_id.zfill(3): text for phrase_id, text in table.items()}
    return {prompt_id: convert_digits_to_words(digits, table.where(prompt_id)) for prompt_id, digits in table.items()}


def main() -> None:
    parser = make_recipe_parser(__doc__, "the directory that contains sph/ and key/")
    parser.add_argument("--part", type=int, choices=PHRASE_IDS_BY_PART, default=1, help="default: 1")
    parser.add_argument("--prompts", type=Path, help="`001 the words of phrase 1` lines; in part 3, `01_061 4-0-7`")
    parser.add_argument("--lexicon", type=Path, help="pronunciations of the prompt words")
    args = parser.parse_args()
    if not args.prompts and (args.lexicon or args.part == 3):
        parser.error(f"{'--lexicon' if args.lexicon else '--part 3'} requires --prompts")

    audio_index, key_directory = AudioFileIndex(args.corpus / "sph", [".sph"]), args.corpus / "key" / f"part{args.part}"
    texts = read_texts(args.part, args.prompts)

    def parse_utterance_name(name: str, location: str) -> re.Match[str]:
        if not (match := UTTERANCE_NAME_PATTERN.fullmatch(name)):
            raise SaysoError(f"{location}: expected a name like m123_01_017 (speaker, session, phrase), got '{name}'.")
        return match

    def make_utterance(name: str, location: str) -> Utterance:
        speaker, session, phrase = parse_utterance_name(name, location).groups()
        if not texts.get(prompt_id := phrase if args.part == 1 else f"{session}_{phrase}"):
            raise SaysoError(
                f"{location}: no prompt for {prompt_id}. --prompts must list every phrase of part {args.part}."
            )
        return Utterance(name, audio_index.entry(name, location), speaker, texts[prompt_id], speaker[0], session)

    protocols = {
        name: read_indexed_set(list_path_pairs, make_utterance, convert_digits_to_words if args.part == 3 else None)
        for name in ("dev", "eval")
        if (list_path_pairs := find_list_paths(key_directory, args.part, name))
    }
    if not protocols:
        raise SaysoError(
            f"{key_directory}: expected lists such as trn/{LIST_PREFIX_BY_PART[args.part]}_eval_m.trn, "
            "each with a matching list in ndx/."
        )
    evaluation_speakers = {utterance.speaker for protocol in protocols.values() for utterance in protocol.utterances()}
    train_utterances = [
        make_utterance(name, str(path))
        for name, path in audio_index.items()
        if (match := parse_utterance_name(name, str(path)))["speaker"] not in evaluation_speakers
        and int(match["phrase"]) in PHRASE_IDS_BY_PART[args.part]
    ]
    with write_data_tree(args.data) as staging_directory:
        if args.lexicon:
            check_lexicon_coverage(lexicon := read_lexicon(args.lexicon), train_utterances)
            write_lexicon(staging_directory / "lexicon.txt", lexicon)
        write_train_set(staging_directory, train_utterances)
        for name, protocol in protocols.items():
            write_evaluation_set(staging_directory, name, protocol)


if __name__ == "__main__":
    run_main(main)
