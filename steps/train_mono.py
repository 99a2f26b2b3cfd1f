#!/usr/bin/env python3
"""Train monophone GMM-HMMs from a flat start.

Input:   <data>/{wav.scp,text,utt2spk} and the lexicon
Output:  final.mdl, tree, phones.txt, words.txt and ali/ali.scp in <exp>

Algorithm, in sayso.training.monophones.train_monophones:
  1. Start from equally spaced alignments  sayso.models.hmm.em.estimate_initial_hmm
  2. For each of hmm.rounds:
       realign                             sayso.models.hmm.viterbi.find_best_paths
       accumulate statistics               sayso.models.hmm.em.accumulate_hmm_stats
       update, and split Gaussians         sayso.models.hmm.em.update_hmm
"""

from sayso.core.script import run_main
from sayso.recipe.single_steps import build_step_parser, open_training_experiment
from sayso.recipe.stages.features import make_features
from sayso.recipe.stages.train import run_train_stage, train_hmm


def main() -> None:
    parser = build_step_parser(
        __doc__, "a data directory with transcripts", "the output directory for the model", default_system="gmm_hmm"
    )
    with open_training_experiment(parser.parse_args()) as experiment:
        make_features(experiment, experiment.train_split)
        if experiment.settings.hmm and not experiment.get_hmm_artifact().is_current():
            train_hmm(experiment)
        run_train_stage(experiment)  # the system's scorers


if __name__ == "__main__":
    run_main(main)
