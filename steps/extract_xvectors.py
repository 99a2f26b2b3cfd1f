#!/usr/bin/env python3
"""Write the x-vectors of a data directory for Kaldi's back end: xvector.scp, spk_xvector.scp and num_utts.ark."""

from pathlib import Path

from sayso.core.script import run_main
from sayso.io.data.directory import read_data_dir
from sayso.recipe.data import DataSplit
from sayso.recipe.experiment import ScoringJob
from sayso.recipe.probe import check_feature_only_splits
from sayso.recipe.setup import load_trained_settings
from sayso.recipe.single_steps import build_step_parser
from sayso.recipe.stages.features import make_features
from sayso.recipe.vectors import find_xvector_scorer_name, write_xvectors
from sayso.recipe.workers import attach_workers
from sayso.recipe.workspace import open_workspace


def main() -> None:
    parser = build_step_parser(
        __doc__, "a data directory", "a trained system's directory, such as exp/xvector", needs_lang=False
    )
    parser.add_argument("--dir", type=Path, help="the output directory (default: <exp>/xvectors_<data's name>)")
    args = parser.parse_args()
    output_directory = args.dir or args.exp / f"xvectors_{args.data.resolve().name}"
    settings, split = load_trained_settings(args.exp), DataSplit("data", read_data_dir(args.data))
    scorer_name = find_xvector_scorer_name(settings, args.exp)
    check_feature_only_splits(settings, [split])
    experiment = ScoringJob(output_directory, settings, args.exp)
    with open_workspace(output_directory), attach_workers(experiment, args):
        make_features(experiment, split)
        write_xvectors(experiment, split, scorer_name)


if __name__ == "__main__":
    run_main(main)
