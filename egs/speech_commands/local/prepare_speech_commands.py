#!/usr/bin/env python3
"""Prepare a data tree from Speech Commands, with each word as a passphrase."""

import logging
import re
from pathlib import Path

from sayso.local import (
    SaysoError,
    Utterance,
    add_protocol_options,
    find_audio_files,
    make_recipe_parser,
    make_wav_scp_entry,
    path_exists,
    prepare_data_tree,
    read_lexicon,
    read_lines,
    run_main,
)

AUDIO_PATH_PATTERN = re.compile(r"(?P<word>[a-z]+)/(?P<speaker>[0-9a-f]{8})_nohash_(?P<repetition>\d+)\.wav")
AUDIO_PATH_FORMAT = "WORD/SPEAKER_nohash_N.wav"
LIST_FILE_BY_SET = {"dev": "validation_list.txt", "eval": "testing_list.txt"}


def read_utterances(corpus_directory: Path) -> list[Utterance]:
    """Return one utterance for each WORD/SPEAKER_nohash_N.wav file under `corpus_directory`."""
    utterances = []
    for path in find_audio_files(corpus_directory, [".wav"]):
        relative_path = path.relative_to(corpus_directory).as_posix()
        if relative_path.startswith("_background_noise_/"):
            continue
        if not (match := AUDIO_PATH_PATTERN.fullmatch(relative_path)):
            raise SaysoError(
                f"{path}: expected {AUDIO_PATH_FORMAT} under {corpus_directory}. "
                "Set --corpus to the parent of the word directories."
            )
        utterance_id = "{speaker}-{word}-{repetition}".format_map(match.groupdict())
        utterances.append(Utterance(utterance_id, make_wav_scp_entry(path), match["speaker"], match["word"]))
    return utterances


def read_published_split(corpus_directory: Path, utterances: list[Utterance]) -> dict[str, str] | None:
    """Return each speaker's set according to the corpus's two lists, or None if both are absent.

    Speakers in neither list are assigned to train.
    """
    if not any(path_exists(corpus_directory / list_file) for list_file in LIST_FILE_BY_SET.values()):
        logging.getLogger("sayso").info(
            "%s has no %s: using a random split.", corpus_directory, " or ".join(LIST_FILE_BY_SET.values())
        )
        return None
    set_by_speaker: dict[str, str] = {}
    for set_name, list_file in LIST_FILE_BY_SET.items():
        for line_number, line in read_lines(corpus_directory / list_file):
            if not (match := AUDIO_PATH_PATTERN.fullmatch(line)):
                raise SaysoError(
                    f"{corpus_directory / list_file}:{line_number}: expected {AUDIO_PATH_FORMAT}, got '{line}'."
                )
            if set_by_speaker.setdefault(match["speaker"], set_name) != set_name:
                raise SaysoError(
                    f"{corpus_directory / list_file}:{line_number}: speaker '{match['speaker']}' is in both lists. "
                    "Restore the published lists."
                )
    return {utterance.speaker: set_by_speaker.get(utterance.speaker, "train") for utterance in utterances}


def main() -> None:
    parser = make_recipe_parser(__doc__, "the corpus directory that local/download.sh creates")
    add_protocol_options(parser)
    args = parser.parse_args()
    utterances = read_utterances(args.corpus)
    lexicon = read_lexicon(Path(__file__).with_name("lexicon.txt"))
    prepare_data_tree(
        args, utterances, text_dependent=True, lexicon=lexicon, published=read_published_split(args.corpus, utterances)
    )


if __name__ == "__main__":
    run_main(main)
