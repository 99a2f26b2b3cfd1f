#!/usr/bin/env python3
"""Prepare a data tree from a NIST SRE's single-channel SPHERE files and user-written lists (see README.md)."""

import re
import shlex
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sayso.local import (
    GENDERS,
    AudioFileIndex,
    SaysoError,
    Utterance,
    list_matching_paths,
    make_protocol_from_lists,
    make_recipe_parser,
    read_lines,
    read_trials,
    run_main,
    write_data_tree,
    write_evaluation_set,
    write_train_set,
)


def make_utterance(
    audio_index: AudioFileIndex, listed_name: str, location: str, speaker: str = "", gender: str = ""
) -> Utterance:
    """Return the utterance for `listed_name`.

    A shorten-compressed file gets a sph2pipe command as its wav.scp entry, because only sph2pipe decodes it.
    """
    name = re.sub(r"(?i)\.sph$", "", listed_name)
    wav_scp_entry = audio_index.entry(name, location)
    with open(wav_scp_entry, "rb") as file:
        header = file.read(1024)
    if not re.search(rb"channel_count -\w+ 1\s", header):
        raise SaysoError(
            f"{wav_scp_entry}: not a single-channel SPHERE file. "
            "Split a conversation into its sides with `sph2pipe -c 1` and `-c 2`, and list each side."
        )
    if b"shorten" in header:
        if not (sph2pipe_path := shutil.which("sph2pipe")):
            raise SaysoError(f"{wav_scp_entry}: shorten compression requires sph2pipe. Add it to PATH and rerun.")
        wav_scp_entry = shlex.join([sph2pipe_path, "-f", "wav", "-p", wav_scp_entry]) + " |"
    return Utterance(f"{speaker}-{name}" if speaker else name, wav_scp_entry, speaker, gender=gender)


def read_speaker_list(path: Path, audio_index: AudioFileIndex) -> Iterator[Utterance]:
    """Yield one utterance for each segment of the `speaker m|f segment [segment ...]` lines in `path`."""
    genders: dict[str, str] = {}
    for line_number, line in read_lines(path):
        location, fields = f"{path}:{line_number}", line.split()
        if len(fields) < 3 or not (gender := GENDERS.get(fields[1].lower())):
            raise SaysoError(f"{location}: expected `speaker m|f segment [segment ...]`, got '{line[:200]}'.")
        if genders.setdefault(fields[0], gender) != gender:
            raise SaysoError(
                f"{location}: speaker '{fields[0]}' has gender '{gender}', but '{genders[fields[0]]}' on an earlier "
                "line. Correct one of the lines."
            )
        yield from (make_utterance(audio_index, segment, location, fields[0], gender) for segment in fields[2:])


def main() -> None:
    parser = make_recipe_parser(__doc__, "the root directory of the .sph files")
    parser.add_argument(
        "--lists", type=Path, help="directory of train.lst, SET.lst and SET.key (default: CORPUS/lists)"
    )
    args = parser.parse_args()

    list_directory = args.lists or args.corpus / "lists"
    if not (key_paths := list_matching_paths(list_directory, "*.key")):
        raise SaysoError(
            f"{list_directory}: eval.key not found. Write the lists described in README.md, and pass --lists."
        )
    audio_index = AudioFileIndex(args.corpus, [".sph"])
    with write_data_tree(args.data) as staging_directory:
        write_train_set(staging_directory, list(read_speaker_list(list_directory / "train.lst", audio_index)))
        for key_path in key_paths:
            models: dict[str, list[Utterance]] = {}
            for utterance in dict.fromkeys(read_speaker_list(key_path.with_suffix(".lst"), audio_index)):
                models.setdefault(utterance.speaker, []).append(utterance)
            write_evaluation_set(
                staging_directory,
                key_path.stem,
                make_protocol_from_lists(models, read_trials(key_path), key_path, partial(make_utterance, audio_index)),
            )


if __name__ == "__main__":
    run_main(main)
