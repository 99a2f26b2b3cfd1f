#!/usr/bin/env python3
"""Evaluate a score file: EER, minDCF, actual DCF and Cllr, pooled and by trial type, gender, phrase and utt2NAME."""

import json
from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.evaluation.evaluator import Evaluator
from sayso.io.trials import read_scores
from sayso.report import arguments, export, results
from sayso.report.inputs import get_data_tree_path, read_note, read_protocol
from sayso.report.table import format_set_table


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("test", type=Path, help=arguments.TEST_HELP)
    parser.add_argument("scores", type=Path, help=arguments.SYSTEM_HELP)
    parser.add_argument(
        "--dev", type=Path, nargs=2, metavar=("TEST", "SCORES"), help="add HTER at this set's equal-error threshold"
    )
    parser.add_argument("--intervals", action="store_true", help="add confidence intervals over speakers")
    arguments.add_evaluation_options(parser)
    args = parser.parse_args()

    costs = arguments.resolve_costs(args, args.test)
    is_calibrated = not args.raw and arguments.is_assumed_calibrated(args.scores)
    threshold = arguments.compute_dev_threshold(*args.dev) if args.dev else None
    protocol = read_protocol(args.test, args.enroll)
    scores = read_scores(arguments.get_score_path(args.scores, args.test), protocol.trials)
    metrics = results.evaluate_system(
        Evaluator(protocol, scores, costs, is_calibrated, threshold), include_intervals=args.intervals
    )

    export.write_tables(args.table, export.make_set_table(metrics | {"note": read_note(get_data_tree_path(args.test))}))
    if args.json:
        print(json.dumps({"threshold": threshold} | metrics, indent=2))
        return
    print(format_set_table(arguments.get_set_name(args.test), metrics))
    if is_calibrated:
        print(arguments.LLR_HELP)


if __name__ == "__main__":
    run_main(main)
