#!/usr/bin/env python3
"""Score a trial list, after enrolling any models that are missing.

Input:   <data>/{wav.scp,trials}, its enrollment directory, the lexicon, and the trained system in <exp>
Output:  <exp>/scores/SET.scores, where <data> is named SET_test

Algorithm, for a GMM-HMM (other systems score with their own scorers):
  1. Align the test to the model's phrase  sayso.models.hmm.viterbi.find_best_paths
  2. Average log p(x | speaker) - log p(x | background) over the speech frames
                                           sayso.models.gmm.likelihood_ratio.compute_mean_llrs
  3. Apply the fusion, if there is one     sayso.fusion.model.Fusion.fuse_scores
"""

from sayso.core.script import run_main
from sayso.recipe.single_steps import add_enroll_option, build_step_parser, compute_raw_scores, open_trial_set
from sayso.recipe.stages.fuse import apply_trained_fusion


def main() -> None:
    parser = build_step_parser(__doc__, "a test directory, with its trials", "a trained system's directory")
    add_enroll_option(parser)
    with open_trial_set(parser.parse_args()) as (experiment, trial_set):
        compute_raw_scores(experiment, trial_set)
        apply_trained_fusion(experiment, trial_set)


if __name__ == "__main__":
    run_main(main)
