#!/usr/bin/env python3
"""Enroll a model for each line of model2utt, by MAP adaptation of the means.

Input:   <data>/{wav.scp,text,model2utt}, the lexicon, and the trained system in <exp>
Output:  <exp>/models/SET/SCORER.scp, where <data> is named SET_enroll

Algorithm, for a GMM-HMM (other systems enroll with their own scorers):
  1. Align each utterance to its text   sayso.models.hmm.viterbi.find_best_paths
  2. Sum each Gaussian's n and sum(x)   sayso.models.gmm.map_adaptation.accumulate_adaptation_stats
  3. mean = (sum(x) + tau * background mean) / (n + tau)
                                        sayso.models.gmm.map_adaptation.adapt_means
"""

from sayso.core.script import run_main
from sayso.recipe.single_steps import build_step_parser, open_trained_system
from sayso.recipe.stages.enroll import enroll_models


def main() -> None:
    args = build_step_parser(__doc__, "an enrollment directory", "a trained system's directory").parse_args()
    with open_trained_system(args, args.data) as (experiment, enrollment_split):
        enroll_models(experiment, enrollment_split)


if __name__ == "__main__":
    run_main(main)
