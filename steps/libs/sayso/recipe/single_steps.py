"""Shared code of the single-purpose steps. Each step processes one data directory and extracts its features."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.core.paths import path_exists
from sayso.core.script import Parser, add_worker_options
from sayso.io.data.directory import read_data_dir
from sayso.recipe.command import add_system_options
from sayso.recipe.data import DataSplit, TrialSet
from sayso.recipe.experiment import Experiment, ScoringJob
from sayso.recipe.setup import open_scoring_job, prepare_experiment
from sayso.recipe.stages.enroll import enroll_models
from sayso.recipe.stages.features import make_features
from sayso.recipe.stages.score import score_trials
from sayso.recipe.storage.checksums import require_trained_system, save_system
from sayso.recipe.storage.scores import RawScores
from sayso.recipe.workers import attach_workers
from sayso.recipe.workspace import open_workspace
from sayso.system.settings import SETTINGS_FILE, SystemSettings, load_settings


def build_step_parser(
    description: str | None, data_help: str, exp_help: str, default_system: str | None = None, needs_lang: bool = True
) -> Parser:
    """Return a parser for <data> <lang> <exp>. With `default_system`, it also accepts --system and --opt."""
    parser = Parser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help=data_help)
    if needs_lang:
        parser.add_argument(
            "lang", type=Path, help="the lexicon or its directory; without a lexicon, whole-word models are used"
        )
    else:
        parser.add_argument("lang", type=Path, nargs="?", help="not used; accepted to keep Kaldi's order")
    parser.add_argument("exp", type=Path, help=exp_help)
    if default_system is None:
        add_worker_options(parser)
    else:
        add_system_options(parser, default_system)
    return parser


def load_model_settings(model_directory: Path, args: argparse.Namespace) -> SystemSettings:
    """Return the settings saved in `model_directory`, or those of --system for a model that Kaldi trained."""
    require_trained_system(model_directory)
    settings_path = model_directory.absolute() / SETTINGS_FILE
    return load_settings(str(settings_path) if path_exists(settings_path) else args.system, args.opt)


@contextmanager
def open_training_experiment(args: argparse.Namespace) -> Iterator[Experiment]:
    """Yield an experiment on the training directory `args.data`. On exit, save its system in `args.exp`."""
    train_split = DataSplit("train", read_data_dir(args.data))
    experiment = Experiment(
        args.exp, load_settings(args.system, args.opt), args.exp, train_split=train_split, data_root=args.data
    )
    with open_workspace(args.exp):
        prepare_experiment(experiment, args.lang or args.data)
        with attach_workers(experiment, args):
            yield experiment
        save_system(experiment)


@contextmanager
def open_trained_system(
    args: argparse.Namespace,
    enrollment_directory: Path,
    test_directory: Path | None = None,
    set_name: str | None = None,
) -> Iterator[tuple[ScoringJob, DataSplit]]:
    """Yield a job for the system in `args.exp` and its enrollment split, with the directories' features extracted."""
    experiment, enrollment_split = open_scoring_job(
        args.exp, args.exp, enrollment_directory, test_directory, args.lang, set_name
    )
    with open_workspace(args.exp), attach_workers(experiment, args):
        for split in experiment.splits or [enrollment_split]:
            make_features(experiment, split)
        yield experiment, enrollment_split


def add_enroll_option(parser: Parser) -> None:
    parser.add_argument("--enroll", type=Path, metavar="DIR", help="the enrollment directory (default: SET_enroll)")


@contextmanager
def open_trial_set(args: argparse.Namespace) -> Iterator[tuple[ScoringJob, TrialSet]]:
    """Yield a job for the system in `args.exp`, and the trial set of the test directory `args.data`."""
    test_directory = Path(os.path.abspath(args.data))
    set_name = test_directory.name.removesuffix("_test")  # test directories may share an enrollment directory
    with open_trained_system(
        args, args.enroll or test_directory.with_name(f"{set_name}_enroll"), args.data, set_name
    ) as (experiment, _):
        (trial_set,) = experiment.trial_sets.values()
        yield experiment, trial_set


def compute_raw_scores(experiment: ScoringJob, trial_set: TrialSet) -> RawScores:
    """Enroll and score `trial_set` unless the results are up to date, and return its raw scores."""
    enroll_models(experiment, trial_set.enrollment_split)
    score_trials(experiment, trial_set)
    return RawScores(experiment, trial_set)
