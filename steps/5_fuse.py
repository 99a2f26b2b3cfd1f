#!/usr/bin/env python3
"""Stage 5: fit the fusion and the thresholds on dev, and write the final scores.

Input:   every set's raw scores, and the labels of dev
Output:  fusion.ark, thresholds.ark, guard.ark and scores/SET.scores in EXP/NAME

Algorithm:
  Fusers            sayso.fusion.fusers, sayso.fusion.speaker_and_phrase
  Cross-validation  sayso.training.cross_validation.cross_validate_fusion
  Thresholds        sayso.decision.thresholds.Thresholds.fit
"""

from sayso.core.script import run_main
from sayso.recipe.command import run_stage
from sayso.recipe.stages.fuse import run_fuse_stage

run = run_fuse_stage  # run.sh calls this name

if __name__ == "__main__":
    run_main(lambda: run_stage(5, run, __doc__))
