#!/usr/bin/env python3
"""Convert an utt2spk table to spk2utt, and print it."""

from sayso.core.script import Parser, run_main
from sayso.io.atomic import write_text
from sayso.io.data.directory import ValidationErrors, check_utt2spk, convert_utt2spk_to_spk2utt
from sayso.io.kaldi.specifiers import read_table_from_rxfilename
from sayso.io.tables import format_table


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("utt2spk", nargs="?", default="-", help="default: standard input")
    utt2spk, errors = read_table_from_rxfilename(parser.parse_args().utt2spk), ValidationErrors()
    check_utt2spk(utt2spk, errors)
    errors.raise_errors()
    write_text("/dev/stdout", format_table(convert_utt2spk_to_spk2utt(utt2spk)))


if __name__ == "__main__":
    run_main(main)
