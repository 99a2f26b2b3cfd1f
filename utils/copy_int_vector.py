#!/usr/bin/env python3
"""Copy integer vectors, such as alignments, between Kaldi's binary and text formats."""

from sayso.core.script import run_main
from sayso.io.kaldi.specifiers import run_copy_command


def main() -> None:
    run_copy_command(__doc__, "int")


if __name__ == "__main__":
    run_main(main)
