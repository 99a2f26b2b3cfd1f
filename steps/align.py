#!/usr/bin/env python3
"""Align a data directory to its transcripts.

Input:   <data>/{wav.scp,text}, the lexicon, and a monophone model from sayso or Kaldi, with its phones.txt
Output:  ali.scp (transition-ids), phones.ctm and words.ctm

Algorithm: sayso.models.hmm.viterbi.find_best_paths
"""

from dataclasses import replace
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.core.script import run_main
from sayso.io.data.directory import read_data_dir
from sayso.io.lexicon import find_lexicon_file
from sayso.recipe.align import align_split
from sayso.recipe.data import DataSplit
from sayso.recipe.experiment import FeatureJob
from sayso.recipe.probe import infer_settings_from_data
from sayso.recipe.single_steps import build_step_parser, load_model_settings
from sayso.recipe.stages.features import make_features
from sayso.recipe.transcripts import check_claimed_words, resolve_phrases
from sayso.recipe.workers import attach_workers
from sayso.recipe.workspace import open_workspace
from sayso.system.files import load_context


def main() -> None:
    parser = build_step_parser(
        __doc__, "a data directory with transcripts", "the model directory", default_system="gmm_hmm"
    )
    parser.add_argument("ali", type=Path, nargs="?", help="the output directory (default: <exp>/ali_<data's name>)")
    args = parser.parse_args()
    output_directory = args.ali or args.exp / f"ali_{args.data.resolve().name}"
    settings, split = load_model_settings(args.exp, args), DataSplit("data", read_data_dir(args.data))
    if settings.hmm is None:
        raise SaysoError(f"{args.exp}: the system has no `hmm` block. Train one with steps/train_mono.py.")
    untrimmed_audio = replace(
        settings.audio, drop_digital_silence=False, margin_ms=None
    )  # CTM times refer to the original audio
    front_end_name = settings.hmm.features
    settings = replace(settings, audio=untrimmed_audio, features={front_end_name: settings.features[front_end_name]})
    experiment, lexicon = (
        FeatureJob(output_directory, infer_settings_from_data(settings, [split])),
        find_lexicon_file(args.lang),
    )
    context = load_context(args.exp, experiment.settings, lexicon)
    assert context.hmm is not None
    resolve_phrases([split], context.hmm.lexicon, lexicon or args.exp / "lexicon.txt", output_directory)
    check_claimed_words(split, context.hmm.lexicon, context.hmm.phone_ids)
    with open_workspace(output_directory), attach_workers(experiment, args):
        make_features(experiment, split)
        align_split(experiment, split, context)


if __name__ == "__main__":
    run_main(main)
