#!/usr/bin/env python3
"""Train a text-independent universal background model (UBM).

Input:   <data>/{wav.scp,utt2spk}, and spk2gender for a UBM of each gender
Output:  <exp>/final.dubm

Algorithm, in sayso.training.gmm.train_ubm. Each pass does:
  1. E step           sayso.models.gmm.em.accumulate_gmm_stats
  2. M step           sayso.models.gmm.em.estimate_gmms
  3. Split Gaussians  sayso.models.gmm.em.grow_mixtures
"""

from sayso.core.script import run_main
from sayso.recipe.single_steps import build_step_parser, open_training_experiment
from sayso.recipe.stages.features import make_features
from sayso.recipe.stages.train import run_train_stage


def main() -> None:
    parser = build_step_parser(
        __doc__, "a data directory", "the output directory for the model", default_system="gmm_ubm", needs_lang=False
    )
    with open_training_experiment(parser.parse_args()) as experiment:
        make_features(experiment, experiment.train_split)
        run_train_stage(experiment)


if __name__ == "__main__":
    run_main(main)
