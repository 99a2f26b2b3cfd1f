#!/usr/bin/env python3
"""Combine the utterances of several data directories into a new one."""

from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.io.atomic import check_output_is_not_input
from sayso.io.data.edit import DataTables, combine_data_tables


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("destination", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--extra-files", default="", metavar="NAMES", help="additional tables keyed by utterance")
    parser.add_argument("--skip-fix", choices=["true", "false"], help="ignored; accepted for Kaldi compatibility")
    args = parser.parse_args()
    check_output_is_not_input(args.destination, args.sources)
    combined = combine_data_tables(
        [DataTables.from_directory(source, args.extra_files.split()) for source in args.sources]
    )
    combined.write_directory(args.destination)
    print(f"{args.destination}: {len(combined.utterances):,} utterances.")


if __name__ == "__main__":
    run_main(main)
