#!/usr/bin/env python3
"""Compute a system's features for one data directory.

Input:   <data>/wav.scp
Output:  <exp>/feats/data/FRONT_END.scp, the static features. With --finished, also <exp>/FRONT_END.scp: normalized,
         with deltas and without non-speech frames, as Kaldi's gmm-* programs take them

Algorithm: sayso.features.spectral.extract_static_features
"""

from sayso.core.script import run_main
from sayso.io.data.directory import read_data_dir
from sayso.io.kaldi.archive import write_archive
from sayso.recipe.data import DataSplit
from sayso.recipe.experiment import FeatureJob
from sayso.recipe.probe import infer_settings_from_data
from sayso.recipe.single_steps import build_step_parser
from sayso.recipe.stages.features import make_features, read_processed_features
from sayso.recipe.workers import attach_workers
from sayso.recipe.workspace import open_workspace
from sayso.system.settings import load_settings


def main() -> None:
    parser = build_step_parser(
        __doc__, "a data directory", "the output directory", default_system="gmm_hmm", needs_lang=False
    )
    parser.add_switch("--finished", "also write the features as the models see them")
    args = parser.parse_args()
    split = DataSplit("data", read_data_dir(args.data))
    experiment = FeatureJob(args.exp, infer_settings_from_data(load_settings(args.system, args.opt), [split]))
    with open_workspace(args.exp), attach_workers(experiment, args):
        make_features(experiment, split)
        for name in experiment.settings.features if args.finished else ():
            write_archive(
                args.exp / f"{name}.ark", read_processed_features(experiment, split, name), args.exp / f"{name}.scp"
            )


if __name__ == "__main__":
    run_main(main)
