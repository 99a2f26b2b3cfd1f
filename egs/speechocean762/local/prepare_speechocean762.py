#!/usr/bin/env python3
"""Prepare a text-independent data tree from speechocean762."""

import logging
import re
from pathlib import Path

from sayso.local import (
    Lexicon,
    ProtocolSettings,
    SaysoError,
    Utterance,
    add_protocol_options,
    find_audio_files,
    format_examples,
    is_file,
    make_recipe_parser,
    make_wav_scp_entry,
    path_exists,
    prepare_data_tree,
    read_lexicon,
    read_table,
    run_main,
    split_speakers,
)

AUDIO_PATH_PATTERN = re.compile(r"SPEAKER(?P<speaker>\d{4})/(?P<name>\d{9})\.WAV", re.IGNORECASE)
SPLIT_NAMES = ("train", "test")
CMUDICT_PHONE_MAP = {"AX": "AH", "EE": "ER"}  # the corpus's names for the British forms of these vowels
log = logging.getLogger("sayso")


def read_split_tables(corpus_directory: Path) -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
    """Return (split by speaker, gender by speaker, text by recording) from the corpus's two Kaldi directories."""
    split_by_speaker: dict[str, str] = {}
    genders: dict[str, str] = {}
    texts: dict[str, str] = {}
    if not any(path_exists(corpus_directory / split_name) for split_name in SPLIT_NAMES):
        log.warning("%s has no train/ or test/: using a random split, without genders.", corpus_directory)
        return split_by_speaker, genders, texts
    for split_name in SPLIT_NAMES:
        table = read_table(corpus_directory / split_name / "spk2gender")
        for speaker, gender in table.items():
            if gender not in ("m", "f"):
                raise SaysoError(f"{table.where(speaker)}: gender must be m or f, got '{gender}'.")
            if split_by_speaker.setdefault(speaker, split_name) != split_name:
                raise SaysoError(
                    f"{table.where(speaker)}: speaker {speaker} is in both train and test. Remove one entry."
                )
        genders.update(table)
        texts.update(read_table(corpus_directory / split_name / "text"))
    return split_by_speaker, genders, texts


def build_cmudict_lexicon(corpus_directory: Path, utterances: list[Utterance]) -> Lexicon | None:
    """Return the corpus lexicon in CMUdict phones without stress marks, or None if it is absent or incomplete.

    This phone set lets the data tree serve as another recipe's --background.
    """
    path = corpus_directory / "resource" / "lexicon.txt"
    if not is_file(path):
        log.warning("%s is missing, so the tree has no lexicon.", path)
        return None
    corpus_lexicon = read_lexicon(path)
    if missing_words := corpus_lexicon.first_missing({utterance.id: utterance.text for utterance in utterances}):
        log.warning("%s lacks %s, so the tree has no lexicon.", path, format_examples(sorted(missing_words)))
        return None

    def normalize_phones(phones: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(CMUDICT_PHONE_MAP.get(base_phone := re.sub("[^A-Z]", "", phone), base_phone) for phone in phones)

    return Lexicon(
        {word: sorted(set(map(normalize_phones, variants))) for word, variants in corpus_lexicon.pronunciations.items()}
    )


def main() -> None:
    parser = make_recipe_parser(__doc__, "the directory that contains WAVE/")
    add_protocol_options(parser, enrollment=8)
    args = parser.parse_args()

    audio_directory = args.corpus / "WAVE"
    paths = find_audio_files(audio_directory, [".wav"])
    split_by_speaker, genders, texts = read_split_tables(args.corpus)
    utterances = []
    for path in paths:
        if not (match := AUDIO_PATH_PATTERN.fullmatch(path.relative_to(audio_directory).as_posix())):
            raise SaysoError(
                f"{path}: expected a name like SPEAKER0001/000010011.WAV. Move the file out of the corpus."
            )
        speaker, name = match["speaker"], match["name"]
        if split_by_speaker and speaker not in split_by_speaker:
            raise SaysoError(f"{path}: speaker {speaker} is in neither train/spk2gender nor test/spk2gender.")
        utterance_id = f"{speaker}-{name}"
        utterances.append(
            Utterance(utterance_id, make_wav_scp_entry(path), speaker, texts.get(name, ""), genders.get(speaker, ""))
        )

    if split_by_speaker:  # the corpus has no dev split, so half of its test speakers are assigned to dev
        test_utterances = [utterance for utterance in utterances if split_by_speaker[utterance.speaker] == "test"]
        dev_speaker_count = len({utterance.speaker for utterance in test_utterances}) // 2
        utterances_by_set = split_speakers(
            test_utterances,
            {"dev": max(dev_speaker_count, 2)},
            ProtocolSettings(False, args.enrollment, seed=args.seed),
        )
        split_by_speaker |= {utterance.speaker: "eval" for utterance in test_utterances}
        split_by_speaker |= {utterance.speaker: "dev" for utterance in utterances_by_set["dev"]}
    prepare_data_tree(
        args,
        utterances,
        text_dependent=False,
        lexicon=build_cmudict_lexicon(args.corpus, utterances),
        published=split_by_speaker or None,
    )


if __name__ == "__main__":
    run_main(main)
