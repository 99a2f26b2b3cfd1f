#!/usr/bin/env python3
"""Stage 4: score every trial with every scorer.

Input:   the trials and features of each <data>/SET_test, and the enrolled models
Output:  EXP/NAME/scores/raw/SET/; without fusion, also scores/SET.scores

Algorithm:
  Log-likelihood ratio  sayso.models.gmm.likelihood_ratio.compute_mean_llrs
  Class scores          sayso.models.gmm.class_scores.accumulate_class_totals
  Vector systems        sayso.models.vector_backend.VectorBackend.score_trials
"""

from sayso.core.script import run_main
from sayso.recipe.command import run_stage
from sayso.recipe.stages.score import run_score_stage

run = run_score_stage  # run.sh calls this name

if __name__ == "__main__":
    run_main(lambda: run_stage(4, run, __doc__))
