#!/usr/bin/env python3
"""Fit a system's fuser and thresholds on a labeled trial list, by cross-validation.

Input:   <data>/{wav.scp,trials}, its enrollment directory, and the trained system in <exp>
Output:  fusion.ark and thresholds.ark in <exp>; score other sets again with score_trials.py

Algorithm, with the equations of Mariéthoz and Bengio (2003):
  1. Assign each frame to one Gaussian (10)     sayso.models.gmm.class_scores.accumulate_class_totals
  2. Average each Gaussian's log ratio (12)     sayso.models.gmm.class_scores.ClassTotals.compute_class_scores
  3. Fit a function of those class scores (13)  sayso.fusion.fusers
  4. Select it on folds that share no speaker   sayso.training.cross_validation.cross_validate_fusion
"""

from dataclasses import replace

from sayso.core.errors import SaysoError
from sayso.core.script import run_main
from sayso.fusion.model import FUSER_FIT_FUNCTIONS
from sayso.recipe.single_steps import add_enroll_option, build_step_parser, compute_raw_scores, open_trial_set
from sayso.recipe.stages.fuse import train_decision_components
from sayso.recipe.storage.checksums import save_system
from sayso.training.cross_validation import SpeakerFolds


def main() -> None:
    parser = build_step_parser(
        __doc__, "a test directory with labeled trials", "a trained system's directory", needs_lang=False
    )
    add_enroll_option(parser)
    parser.add_argument(
        "--fuser", nargs="+", choices=FUSER_FIT_FUNCTIONS, help="candidates (default: the system's own)"
    )
    args = parser.parse_args()
    with open_trial_set(args) as (experiment, dev):
        settings = experiment.settings.fusion
        if settings is None:
            raise SaysoError(f"{args.exp}: this system has no `fusion` block. Train gaussian_fusion, for example.")
        settings = replace(settings, fusers=tuple(args.fuser or settings.fusers))
        SpeakerFolds.from_labels(settings, dev.labels)  # validates the labels and the speaker count before scoring
        compute_raw_scores(experiment, dev)
        experiment.settings = replace(experiment.settings, fusion=settings)
        train_decision_components(experiment, dev, settings, dev.enrollment_split)
        save_system(experiment)


if __name__ == "__main__":
    run_main(main)
