#!/usr/bin/env python3
"""Print the minimum detection cost, with the arguments and defaults of Kaldi's sid/compute_min_dcf.py."""

import sys
from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.evaluation.metrics import ErrorCurve
from sayso.io.costs import Costs
from sayso.report import arguments
from sayso.report.inputs import read_scores_by_class


def main() -> None:
    parser = Parser(
        description=__doc__, epilog="The report and score.py use the data tree's costs, or else --c-miss 10."
    )
    parser.add_argument("scores", type=Path, help=arguments.SYSTEM_HELP)
    parser.add_argument("trials", type=Path, help=arguments.TEST_HELP)
    arguments.add_cost_options(parser, Costs(miss=1))
    args = parser.parse_args()

    costs = arguments.resolve_costs(args)
    curve = ErrorCurve.from_scores(
        *read_scores_by_class(args.trials, arguments.get_score_path(args.scores, args.trials))
    )
    min_cost, threshold = curve.compute_min_dcf(costs), curve.thresholds[curve.find_min_dcf_index(costs)]
    cost_flags = f"--c-miss {costs.miss:g} --c-fa {costs.false_alarm:g} --p-target {costs.p_target:g}"
    print(f"minDCF {min_cost:.4f} at threshold {threshold:.6g}, with {cost_flags}", file=sys.stderr)
    print(f"{min_cost:.4f}")


if __name__ == "__main__":
    run_main(main)
