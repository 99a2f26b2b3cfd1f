#!/usr/bin/env python3
"""Prepare a data tree from AudioMNIST, with each digit as a passphrase."""

import json
import logging
import re
from pathlib import Path

from sayso.local import (
    GENDERS,
    SaysoError,
    Utterance,
    add_protocol_options,
    decode_text,
    find_audio_files,
    format_examples,
    make_recipe_parser,
    make_wav_scp_entry,
    path_exists,
    prepare_data_tree,
    read_lexicon,
    run_main,
)

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
AUDIO_PATH_PATTERN = re.compile(r"(?P<speaker>\d\d)/(?P<digit>\d)_(?P=speaker)_(?P<repetition>\d+)\.wav")
METADATA_FILE = "audioMNIST_meta.txt"


def read_genders(path: Path) -> dict[str, str]:
    """Return the gender ("m" or "f") of each speaker in the JSON metadata file at `path`."""
    try:
        metadata_by_speaker = json.loads(decode_text(path.read_bytes(), path))
        return {speaker: GENDERS[metadata["gender"].lower()] for speaker, metadata in metadata_by_speaker.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SaysoError(f'{path}: expected JSON like {{"01": {{"gender": "male"}}}}, got {error!r}.') from error


def read_utterances(audio_directory: Path) -> list[Utterance]:
    """Return one utterance for each SPEAKER/DIGIT_SPEAKER_N.wav file under `audio_directory`."""
    genders = read_genders(audio_directory / METADATA_FILE)
    utterances = []
    for path in find_audio_files(audio_directory, [".wav"]):
        if not (match := AUDIO_PATH_PATTERN.fullmatch(path.relative_to(audio_directory).as_posix())):
            raise SaysoError(
                f"{path}: expected SPEAKER/DIGIT_SPEAKER_N.wav under {audio_directory}. Move the file out of it."
            )
        speaker, digit = match["speaker"], DIGITS[int(match["digit"])]
        utterance_id = f"{speaker}-{digit}-{match['repetition']}"
        utterances.append(Utterance(utterance_id, make_wav_scp_entry(path), speaker, digit, genders.get(speaker, "")))
    if unlisted_speakers := sorted({utterance.speaker for utterance in utterances} - set(genders)):
        logging.getLogger("sayso").warning(
            "%s has no gender for speakers %s.", audio_directory / METADATA_FILE, format_examples(unlisted_speakers)
        )
    return utterances


def main() -> None:
    parser = make_recipe_parser(__doc__, "a clone of the AudioMNIST repository, or its data directory")
    add_protocol_options(parser)
    args = parser.parse_args()
    utterances = read_utterances(args.corpus if path_exists(args.corpus / METADATA_FILE) else args.corpus / "data")
    prepare_data_tree(
        args, utterances, text_dependent=True, lexicon=read_lexicon(Path(__file__).with_name("lexicon.txt"))
    )


if __name__ == "__main__":
    run_main(main)
