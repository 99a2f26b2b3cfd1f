#!/usr/bin/env python3
"""Generate a corpus of synthetic speech. The default size is that of the demo."""

import os
from argparse import SUPPRESS
from dataclasses import fields, replace
from pathlib import Path

from sayso.local import CorpusSize, Parser, SaysoError, generate_corpus, make_min_int_parser, run_main

SIZE_OPTION_HELP = {
    "train_speakers": "speakers in train",
    "dev_speakers": "speakers in dev; 0 omits the set",
    "eval_speakers": "speakers in eval; 0 omits the set",
    "phrases": "number of passphrases",
    "train_repetitions": "mean repetitions of each phrase per training speaker",
    "enrollment": "enrollment recordings per model",
    "tests_per_model": "mean number of tests per model",
    "seconds": "mean utterance duration in seconds",
    "rate": "sample rate in Hz",
    "free_text": "a different sentence in every utterance, and text-independent trials",
    "free_train_text": "a different sentence in every training utterance",
    "max_models": "maximum number of models per set",
    "max_trials": "maximum number of trials per set",
}


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data tree to write")
    parser.add_argument(
        "--sdsv", type=float, nargs="?", const=1.0, metavar="SCALE", help="start from SdSV's size (20 GB), times SCALE"
    )
    field_types = {field.name: field.type for field in fields(CorpusSize)}
    for name, help_text in SIZE_OPTION_HELP.items():
        flag = "--" + name.replace("_", "-")
        if field_types[name] is bool:
            parser.add_argument(flag, action="store_const", const=True, help=help_text)
        else:
            help_text += f" (default: {getattr(CorpusSize, name)})"
            parser.add_argument(flag, type=field_types[name], metavar="N", help=help_text)
    parser.add_argument("--seed", type=make_min_int_parser(0), default=0, help="random seed of the speakers")
    parser.add_argument(
        "--nj", type=make_min_int_parser(1), default=min(4, os.process_cpu_count() or 1), help="number of threads"
    )
    parser.add_argument("--corpus", help=SUPPRESS)
    args = parser.parse_args()
    if args.corpus:
        raise SaysoError(
            f"--corpus is not supported by this recipe, which generates its corpus; got {args.corpus}. "
            "Use a recipe in egs/, such as egs/custom."
        )
    size = CorpusSize() if args.sdsv is None else CorpusSize.sdsv(args.sdsv)
    overrides = {name: getattr(args, name) for name in SIZE_OPTION_HELP if getattr(args, name) is not None}
    generate_corpus(args.data, replace(size, **overrides), args.seed, args.nj)


if __name__ == "__main__":
    run_main(main)
