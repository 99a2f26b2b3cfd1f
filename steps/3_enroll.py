#!/usr/bin/env python3
"""Stage 3: enroll a model for each line of model2utt.

Input:   the features of each <data>/SET_enroll, and the background models
Output:  EXP/NAME/models/SET/SCORER.scp

Algorithm:
  GMMs and GMM-HMMs  sayso.models.gmm.map_adaptation.adapt_means
  Vector systems     sayso.models.vector_backend.VectorBackend.enroll_model
"""

from sayso.core.script import run_main
from sayso.recipe.command import run_stage
from sayso.recipe.stages.enroll import run_enroll_stage

run = run_enroll_stage  # run.sh calls this name

if __name__ == "__main__":
    run_main(lambda: run_stage(3, run, __doc__))
