#!/usr/bin/env python3
"""Split a data directory into DATA/splitN/1 ... N, with all utterances of a speaker in one shard."""

from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.io.data.edit import DataTables
from sayso.io.data.subsets import split_utterances


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("shard_count", type=int, metavar="N")
    parser.add_switch("--per-utt", "ignore speakers, and write DATA/splitNutt")
    args = parser.parse_args()
    data = DataTables.from_directory(args.data)
    output_directory = args.data / f"split{args.shard_count}{'utt' if args.per_utt else ''}"
    for shard_number, utterances in enumerate(split_utterances(data, args.shard_count, by_speaker=not args.per_utt), 1):
        data.select_utterances(utterances).write_directory(output_directory / str(shard_number))
    print(f"{output_directory}: {args.shard_count} parts.")


if __name__ == "__main__":
    run_main(main)
