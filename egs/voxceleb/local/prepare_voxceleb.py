#!/usr/bin/env python3
"""Prepare a data tree from VoxCeleb1 and one of its trial lists."""

import re
from dataclasses import replace
from pathlib import Path

from sayso.local import (
    Costs,
    SaysoError,
    Utterance,
    add_background_option,
    copy_background,
    find_audio_files,
    find_trial_location,
    make_id,
    make_protocol_from_lists,
    make_recipe_parser,
    make_wav_scp_entry,
    path_exists,
    read_trials,
    run_main,
    write_costs,
    write_data_tree,
    write_evaluation_set,
    write_train_set,
)

AUDIO_PATH_PATTERN = re.compile(r"(?P<speaker>id\d{5})/(?P<video>[^/]+)/(?P<number>\d{5})\.(?:wav|m4a)$")
COSTS = Costs(miss=1, false_alarm=1, p_target=0.01)  # parameters of the published minDCF
DEFAULT_TRIAL_FILES = ("veri_test2.txt", "veri_test.txt")


def read_utterances(corpus_directory: Path) -> dict[str, Utterance]:
    """Return the utterances keyed by their name in trial lists, which ends in .wav.

    If a recording exists as both M4A and WAV, the WAV file is used.
    """
    utterance_by_name = {}
    for path in find_audio_files(corpus_directory, [".m4a", ".wav"]):
        if not (match := AUDIO_PATH_PATTERN.search(path.as_posix())):
            raise SaysoError(f"{path}: expected a path ending like id10001/VIDEO/00001.wav. Move it out of the corpus.")
        name = "/".join(match.groups()) + ".wav"
        utterance_by_name[name] = Utterance(
            make_id(*match.groups()), make_wav_scp_entry(path), match["speaker"], session=match["video"]
        )
    return utterance_by_name


def main() -> None:
    parser = make_recipe_parser(__doc__, "the directory that contains dev/wav/ and test/wav/, or one wav/")
    parser.add_argument("--trials", type=Path, help=f"default: the corpus's {', or else '.join(DEFAULT_TRIAL_FILES)}")
    add_background_option(parser, required=False)
    args = parser.parse_args()

    trials_path = args.trials or next(
        (args.corpus / name for name in DEFAULT_TRIAL_FILES if path_exists(args.corpus / name)), None
    )
    if trials_path is None:
        raise SaysoError(f"{args.corpus}: {DEFAULT_TRIAL_FILES[0]} not found. Add it, or pass a list with --trials.")
    trials, utterance_by_name = read_trials(trials_path), read_utterances(args.corpus)

    def get_utterance(name: str, _location: str = "") -> Utterance:
        if name not in utterance_by_name:
            raise SaysoError(
                f"{find_trial_location(trials_path, name)}: {name} not found under {args.corpus}. "
                "Extract the full corpus."
            )
        return utterance_by_name[name]

    # Each model is enrolled on one utterance, and uses that utterance's id.
    enrollment_utterances = [get_utterance(name) for name in trials.models]
    trials = replace(trials, models=[utterance.id for utterance in enrollment_utterances])
    protocol = make_protocol_from_lists(
        {utterance.id: [utterance] for utterance in enrollment_utterances}, trials, trials_path, get_utterance
    )
    evaluation_speakers = {utterance.speaker for utterance in protocol.utterances()}
    train_utterances = [
        utterance for utterance in utterance_by_name.values() if utterance.speaker not in evaluation_speakers
    ]
    with write_data_tree(args.data) as staging_directory:
        if args.background:
            copy_background(args.background, staging_directory)
        elif train_utterances:
            write_train_set(staging_directory, train_utterances)
        else:
            raise SaysoError(f"{trials_path}: the trials use every speaker, so train is empty. Pass --background.")
        write_evaluation_set(staging_directory, "eval", protocol)
        write_costs(staging_directory, COSTS)


if __name__ == "__main__":
    run_main(main)
