#!/usr/bin/env python3
"""Apply Z-, T-, S- or adaptive S-norm to any score file, given scores against a cohort of other speakers."""

from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.recipe.analysis.score_files import MIN_COHORT_SCORE_COUNT, normalize_score_file
from sayso.scorers.normalization import NORMALIZATION_METHODS


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("scores", type=Path, help="`model test score` lines")
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--method", choices=NORMALIZATION_METHODS, default="as", help="default: as, the adaptive S-norm"
    )
    parser.add_argument("--model-cohort", type=Path, help="`model cohort-utterance score` lines, for z, s and as")
    parser.add_argument("--test-cohort", type=Path, help="`cohort-model test score` lines, for t, s and as")
    parser.add_argument("--top", type=int, default=200, help="highest cohort scores that `as` uses (default: 200)")
    args = parser.parse_args()
    if args.top < MIN_COHORT_SCORE_COUNT:
        parser.error(f"--top must be at least {MIN_COHORT_SCORE_COUNT}, got {args.top}.")
    normalize_score_file(args.scores, args.output, args.method, args.model_cohort, args.test_cohort, args.top)


if __name__ == "__main__":
    run_main(main)
