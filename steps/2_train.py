#!/usr/bin/env python3
"""Stage 2: train the background models: the HMM, then each scorer's models and cohort.

Input:   the features and transcripts of <data>/train, and the lexicon
Output:  final.mdl, tree, ali/, final.dubm and scorers/ in EXP/NAME

Algorithm:
  Monophone HMM  sayso.training.monophones.train_monophones
  UBM            sayso.training.gmm.train_ubm
  Networks       sayso.training.networks.train_networks
"""

from sayso.core.script import run_main
from sayso.recipe.command import run_stage
from sayso.recipe.stages.train import run_train_stage

run = run_train_stage  # run.sh calls this name

if __name__ == "__main__":
    run_main(lambda: run_stage(2, run, __doc__))
