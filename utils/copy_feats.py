#!/usr/bin/env python3
"""Copy feature matrices between Kaldi's formats: binary, text, compressed or gzipped, with an optional script file."""

from sayso.core.script import run_main
from sayso.io.kaldi.specifiers import run_copy_command


def main() -> None:
    run_copy_command(__doc__, "matrix")


if __name__ == "__main__":
    run_main(main)
