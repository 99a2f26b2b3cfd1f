#!/usr/bin/env python3
"""Print the equal error rate in percent, as Kaldi's compute-eer does. The threshold goes to stderr."""

import sys
from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.evaluation.metrics import compute_eer, compute_eer_threshold
from sayso.io.trials import read_labeled_scores
from sayso.report.arguments import TEST_HELP
from sayso.report.inputs import read_scores_by_class


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("scores", help="`score target|nontarget` lines, or - to read them from stdin")
    parser.add_argument(
        "trials", type=Path, nargs="?", help=f"{TEST_HELP}; the scores are then `model utterance score`"
    )
    args = parser.parse_args()

    scores_path = Path("/dev/stdin" if args.scores == "-" else args.scores)
    if args.trials:
        scores_by_class = read_scores_by_class(args.trials, scores_path)
    else:
        scores, is_target = read_labeled_scores(scores_path)
        scores_by_class = scores[is_target], scores[~is_target]
    eer_percent = 100 * compute_eer(*scores_by_class)
    print(f"EER {eer_percent:.4g}% at threshold {compute_eer_threshold(*scores_by_class):.6g}", file=sys.stderr)
    print(f"{eer_percent:.4g}")


if __name__ == "__main__":
    run_main(main)
