"""Helpers for scripts that run several systems, or several settings of one system."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.evaluation.evaluator import Metrics
from sayso.evaluation.protocol import EvaluationProtocol
from sayso.io.atomic import write_json
from sayso.io.costs import Costs, read_costs
from sayso.io.trials import read_scores
from sayso.recipe.command import run_stages
from sayso.recipe.experiment import Experiment
from sayso.recipe.setup import open_experiment
from sayso.recipe.stages import enroll, features, fuse, score, train
from sayso.recipe.workspace import open_workspace
from sayso.report.arguments import add_table_option
from sayso.report.inputs import get_no_metrics_reason, read_note, read_protocol
from sayso.report.page import write_comparison
from sayso.system.settings import SystemSettings

SCORING_STAGES = {
    1: features.run_features_stage,
    2: train.run_train_stage,
    3: enroll.run_enroll_stage,
    4: score.run_score_stage,
    5: fuse.run_fuse_stage,
}


def run_variant(
    args: argparse.Namespace, output_directory: Path, settings: SystemSettings, set_names: Sequence[str]
) -> Experiment:
    """Run stages 1 to 5 on the labeled sets `set_names` of the data tree `args.data`, and return the experiment.

    Up-to-date artifacts in `output_directory` are reused.
    """
    with open_workspace(output_directory):
        experiment = open_experiment(args.data, args.lang, output_directory, settings, set_names)
        for trial_set in experiment.trial_sets.values():
            if reason := get_no_metrics_reason(trial_set.test_split.data.load_trials()):
                raise SaysoError(f"{trial_set.test_split.data.path}: this step requires error rates, but {reason}.")
        run_stages(experiment, SCORING_STAGES, args)
    return experiment


def add_table_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of a step that prints a paper's table to `parser`."""
    parser.add_argument("--set", default="eval", metavar="NAME", help="the set to report on (default: eval)")
    parser.add_argument("--opt", action="append", default=[], metavar="KEY=VALUE", help="override a system setting")
    add_table_option(parser)


def save_comparison(args: argparse.Namespace, name: str, comparison: Metrics) -> None:
    """Add the data tree's note to `comparison`, and write it to `name`.json and `name`.html in `args.exp`."""
    comparison["note"] = read_note(args.data)
    write_json(args.exp / f"{name}.json", comparison)
    write_comparison(args.exp / f"{name}.html", comparison)


def read_protocol_and_costs(experiment: Experiment, set_name: str) -> tuple[EvaluationProtocol, Costs]:
    """Return the evaluation protocol and the detection costs of the set `set_name`."""
    test_data = experiment.trial_sets[set_name].test_split.data
    enrollment_data = experiment.trial_sets[set_name].enrollment_split.data
    costs = experiment.settings.evaluation.costs.override_costs(read_costs(experiment.data_root))
    return read_protocol(test_data.path, enrollment_data.path, test_data.load_trials()), costs


def read_set_scores(experiment: Experiment, set_name: str) -> Floats:
    return read_scores(
        experiment.get_scores_path(set_name), experiment.trial_sets[set_name].test_split.data.load_trials()
    )
