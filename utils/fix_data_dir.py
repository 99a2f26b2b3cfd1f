#!/usr/bin/env python3
"""Sort a data directory's tables, and drop duplicate lines and incomplete utterances. Originals go to .backup."""

from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.io.data.directory import read_data_dir
from sayso.io.data.fix import fix_data_dir


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory, which is changed in place")
    parser.add_switch("--drop-missing-audio", "also drop utterances whose audio file does not exist")
    parser.add_argument("--utt-extra-files", default="", metavar="NAMES", help="additional tables keyed by utterance")
    args = parser.parse_args()
    print("\n".join(fix_data_dir(args.data, args.drop_missing_audio, args.utt_extra_files.split())), flush=True)
    read_data_dir(args.data)  # raises on errors that cannot be fixed automatically


if __name__ == "__main__":
    run_main(main)
