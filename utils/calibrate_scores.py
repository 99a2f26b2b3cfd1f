#!/usr/bin/env python3
"""Calibrate any system's scores to log-likelihood ratios, with a scale and an offset fitted on development trials."""

import logging
from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.fusion.model import POOLED_GROUP, FusionSettings
from sayso.recipe.analysis.score_files import ScoreFilePair, add_target_prior_option, fuse_score_files


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("dev_trials", type=Path, help="`model test target|nontarget` lines")
    parser.add_argument("dev_scores", type=Path, help="the system's scores on those trials")
    parser.add_argument("scores", type=Path, help="the scores to calibrate")
    parser.add_argument("output", type=Path)
    add_target_prior_option(parser)
    args = parser.parse_args()
    settings = FusionSettings(fusers=("logistic",), target_prior=args.target_prior)
    fusion = fuse_score_files(
        settings, args.dev_trials, [ScoreFilePair("voice", args.dev_scores, args.scores)], args.output
    )
    if fusion.parameters_by_group[POOLED_GROUP]["weights"][0] < 0:
        logging.getLogger("sayso").warning(
            f"{args.dev_scores}: targets score lower than non-targets, so the scores were negated. "
            "This is expected for distances; otherwise check the labels."
        )


if __name__ == "__main__":
    run_main(main)
