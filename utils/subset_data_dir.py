#!/usr/bin/env python3
"""Write a subset of a data directory. By default, select COUNT evenly spaced utterances."""

from argparse import Namespace
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.script import Parser, run_main
from sayso.io.atomic import check_output_is_not_input
from sayso.io.data import subsets
from sayso.io.data.edit import DataTables


def select_subset(data: DataTables, args: Namespace) -> list[str]:
    """Return the ids of the utterances of `data` that the selection options in `args` specify."""
    utterances = data.utterances
    if args.count is None:
        return subsets.select_listed_utterances(data, args.spk_list or args.utt_list, by_speaker=bool(args.spk_list))
    if args.per_spk:
        return [
            utterance
            for speaker_utterances in data.group_by_speaker().values()
            for utterance in subsets.select_evenly_spaced_utterances(speaker_utterances, args.count)
        ]
    if args.count > len(utterances):
        raise SaysoError(
            f"{args.source}: count must be <= {len(utterances):,}, the number of utterances, got {args.count:,}."
        )
    if args.speakers:
        return subsets.sample_utterances_by_speaker(data, args.count, args.seed)
    if args.shortest:
        return subsets.select_shortest_utterances(data, args.source, args.count)
    if args.first or args.last:
        return utterances[: args.count] if args.first else utterances[-args.count :]
    return subsets.select_evenly_spaced_utterances(utterances, args.count)


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("count", type=int, nargs="?", help="the number of utterances; omit it with a list")
    parser.add_argument("destination", type=Path)
    mode_group = parser.add_mutually_exclusive_group()
    mode_group.add_argument("--first", action="store_true", help="select the first COUNT utterances")
    mode_group.add_argument("--last", action="store_true", help="select the last COUNT utterances")
    mode_group.add_argument("--shortest", action="store_true", help="select the COUNT shortest utterances")
    mode_group.add_argument("--per-spk", action="store_true", help="select up to COUNT utterances per speaker")
    mode_group.add_argument("--speakers", action="store_true", help="add random speakers until COUNT is reached")
    mode_group.add_argument("--spk-list", type=Path, metavar="FILE", help="the speakers in this file's first column")
    mode_group.add_argument("--utt-list", type=Path, metavar="FILE", help="the utterances in this file's first column")
    parser.add_argument("--seed", type=int, default=0, help="random seed for --speakers")
    args = parser.parse_args()
    if (args.count is None) != bool(args.spk_list or args.utt_list):
        parser.error("exactly one of count, --spk-list and --utt-list is required.")
    if args.count is not None and args.count < 1:
        parser.error(f"count must be >= 1, got {args.count}.")
    if args.seed < 0:
        parser.error(f"--seed must be >= 0, got {args.seed}.")
    check_output_is_not_input(args.destination, [args.source])
    data = DataTables.from_directory(args.source)
    selected_utterances = select_subset(data, args)
    data.select_utterances(selected_utterances).write_directory(args.destination)
    print(f"{args.destination}: {len(selected_utterances):,} of {len(data.utterances):,} utterances.")


if __name__ == "__main__":
    run_main(main)
