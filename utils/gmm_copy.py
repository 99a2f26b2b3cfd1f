#!/usr/bin/env python3
"""Copy a Kaldi GMM-HMM (final.mdl) or single GMM (final.dubm), in binary or text format."""

from sayso.core.script import Parser, run_main
from sayso.io.kaldi.model import KaldiModel, read_any_model, write_gmm, write_model


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("source", help="a file, or - for standard input")
    parser.add_argument("destination", help="a file, or - for standard output")
    parser.add_switch("--binary", "the default; --binary=false writes text", default=True)
    args = parser.parse_args()
    model = read_any_model("/dev/stdin" if args.source == "-" else args.source)
    destination = "/dev/stdout" if args.destination == "-" else args.destination
    if isinstance(model, KaldiModel):
        write_model(destination, model, args.binary)
    else:
        write_gmm(destination, model, args.binary)


if __name__ == "__main__":
    run_main(main)
