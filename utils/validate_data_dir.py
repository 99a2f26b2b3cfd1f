#!/usr/bin/env python3
"""Validate a data directory or a data tree, and report all errors together."""

from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.io.data.directory import ValidationErrors
from sayso.io.data.tree import find_validation_errors


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data directory, or the parent of train, SET_enroll and SET_test")
    parser.add_argument("--lexicon", type=Path, help="the lexicon to check against (default: a tree's lexicon.txt)")
    parser.add_switch("--text-dependent", "require transcripts, and one phrase for each model")
    parser.add_switch("--no-text", "do not validate the words of the transcripts")
    parser.add_switch("--no-wav", "do not check that the audio files exist")
    for flag in ("--no-feats", "--no-spk-sort", "--non-print"):
        parser.add_switch(flag, "ignored; accepted for Kaldi compatibility")
    args = parser.parse_args()
    text_dependent = False if args.no_text else args.text_dependent or None
    ValidationErrors(
        find_validation_errors(args.data, text_dependent, check_files=not args.no_wav, lexicon=args.lexicon)
    ).raise_errors()
    print(f"{args.data}: no problems found.")


if __name__ == "__main__":
    run_main(main)
