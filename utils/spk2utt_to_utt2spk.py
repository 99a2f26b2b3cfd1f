#!/usr/bin/env python3
"""Convert a spk2utt table to utt2spk, and print it."""

from sayso.core.script import Parser, run_main
from sayso.io.atomic import write_text
from sayso.io.data.directory import convert_spk2utt_to_utt2spk
from sayso.io.kaldi.specifiers import read_table_from_rxfilename
from sayso.io.tables import format_table


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("spk2utt", nargs="?", default="-", help="default: standard input")
    spk2utt = read_table_from_rxfilename(parser.parse_args().spk2utt)
    write_text("/dev/stdout", format_table(convert_spk2utt_to_utt2spk(spk2utt)))


if __name__ == "__main__":
    run_main(main)
