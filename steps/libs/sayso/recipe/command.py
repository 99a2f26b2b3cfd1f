"""Command-line interfaces of run.sh and the numbered stage scripts."""

import argparse
import os
import runpy
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from sayso.core import script
from sayso.core.errors import SaysoError
from sayso.core.paths import path_exists
from sayso.core.script import add_worker_options
from sayso.io.data.tree import list_fold_names
from sayso.recipe.experiment import Experiment
from sayso.recipe.setup import open_experiment
from sayso.recipe.storage.checksums import TRAINING_STAGE, save_system
from sayso.recipe.workers import attach_workers
from sayso.recipe.workspace import STAGE_NAMES, open_workspace, time_stage
from sayso.system.settings import SystemSettings, get_recipe_directory, load_settings

type Stage = Callable[[Experiment], None]
DEFAULT_SYSTEM = "text_dependent"


def run_recipe(scripts: list[str], arguments: list[str]) -> None:
    """Run the stage `scripts` that `arguments` select.

    Stage 0 is a shell script. The others run in this process, so the data is read and the workers start only once.
    """
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    args = _build_recipe_parser().parse_args(arguments[:separator_index])
    prepare_arguments = arguments[separator_index + 1 :]
    if args.stage > args.stop_stage:
        raise SaysoError(f"--stage must be <= --stop-stage ({args.stop_stage}), got {args.stage}.")
    if args.corpus:
        prepare_arguments = ["--corpus", str(args.corpus.absolute()), *prepare_arguments]
    if args.data is not None and prepare_arguments:
        raise SaysoError(
            f"--data {args.data} skips stage 0, so it cannot be combined with --corpus or arguments after --. Omit "
            "--data to prepare a corpus."
        )
    recipe_directory = get_recipe_directory().absolute()
    bundle = None
    if args.bundle:  # imported lazily: these load every stage and the decision policy
        from sayso.bundle.directory import Bundle
        from sayso.recipe import from_bundle

        bundle = Bundle.open(args.bundle)
    is_bundle_only = bundle is not None and args.system is None
    if is_bundle_only and (args.opt or args.embedding_model):
        raise SaysoError(f"--opt and --embedding-model cannot modify --bundle {args.bundle}. Pass --system as well.")
    settings, name = (
        (bundle.system.settings, _resolve_experiment_name(args, bundle.folder.name))
        if bundle and is_bundle_only
        else load_system_settings(args)
    )
    data_root = args.data or Path("data")
    experiment_directory = (args.exp or _make_display_path(recipe_directory / "exp")) / name
    if args.data is None:  # paths in the recipe's data tree may be relative to the recipe directory
        experiment_directory = experiment_directory.absolute()
        os.chdir(recipe_directory)
        experiment_directory = _make_display_path(experiment_directory)
    with open_workspace(experiment_directory):
        if args.data is None and args.stage == 0:
            with time_stage(0, experiment_directory):
                if status := subprocess.run(
                    ["bash", recipe_directory / scripts[0], data_root, *prepare_arguments]
                ).returncode:
                    raise SaysoError(f"{scripts[0]} failed with status {status}.")
        stage_numbers = range(max(1, args.stage), args.stop_stage + 1)
        stages = {
            stage_number: runpy.run_path(str(recipe_directory / scripts[stage_number]))["run"]
            for stage_number in stage_numbers
        }

        def run_tree(tree_root: Path, output_directory: Path) -> Experiment:
            experiment = open_experiment(tree_root, None, output_directory, settings, _parse_set_names(args))
            experiment.pretrained_files = from_bundle.find_reusable_files(bundle, settings) if bundle else {}
            run_stages(experiment, stages, args)
            return experiment

        if bundle and is_bundle_only:
            job = from_bundle.open_bundle_job(data_root, experiment_directory, bundle, _parse_set_names(args))
            with attach_workers(job, args):
                for stage_number in sorted(from_bundle.BUNDLE_STAGES.keys() & set(stage_numbers)):
                    with time_stage(stage_number, experiment_directory):
                        from_bundle.BUNDLE_STAGES[stage_number](job)
        elif stages and (folds := list_fold_names(data_root)):
            from sayso.recipe.folds import run_recipe_folds

            run_recipe_folds(
                data_root, folds, experiment_directory, run_tree, should_report=STAGE_NAMES.index("report") in stages
            )
        elif stages:
            run_tree(data_root, experiment_directory)


def run_stage(stage_number: int, stage_function: Stage, description: str | None) -> None:
    """Parse the command line of a numbered stage script and call `stage_function` on the experiment."""
    parser = script.Parser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the data tree")
    parser.add_argument("lang", type=Path, help="the lexicon or its directory, usually the data tree")
    parser.add_argument("exp", type=Path, help="the experiment root; the stage works in EXP/NAME")
    add_system_options(parser)
    _add_variant_options(parser)
    args = parser.parse_args()
    settings, name = load_system_settings(args)
    with open_workspace(args.exp / name):
        run_stages(
            open_experiment(args.data, args.lang, args.exp / name, settings, _parse_set_names(args)),
            {stage_number: stage_function},
            args,
        )


def add_system_options(
    parser: argparse.ArgumentParser, default: str | None = None, allow_multiple_settings: bool = False
) -> None:
    """Add --system, --opt and the worker options to `parser`.

    With `allow_multiple_settings`, one --opt takes many values, so `parser` must have no positional arguments.
    """
    parser.add_argument("--system", default=default, metavar="NAME", help="conf/NAME.yaml, or a YAML file's path")
    parser.add_argument(
        "--opt",
        action="extend",
        nargs="+" if allow_multiple_settings else 1,
        default=[],
        metavar="KEY=VALUE",
        help="override a setting, such as hmm.gaussians=500",
    )
    add_worker_options(parser)


def load_system_settings(args: argparse.Namespace) -> tuple[SystemSettings, str]:
    """Return the settings that `args` select, and the name of their experiment directory."""
    has_recipe_default = path_exists(get_recipe_directory() / "conf" / "default.yaml")
    system = args.system or ("default" if has_recipe_default else DEFAULT_SYSTEM)
    name = _resolve_experiment_name(args, Path(system).stem)
    return load_settings(system, args.opt, args.embedding_model), name


def _resolve_experiment_name(args: argparse.Namespace, default: str) -> str:
    name = args.name or default
    if name in (".", "..") or "/" in name:
        raise SaysoError(f"--name must be a directory name under --exp and cannot be a path, got '{name}'.")
    return name


def run_stages(experiment: Experiment, stages: Mapping[int, Stage], args: argparse.Namespace) -> None:
    """Run `stages` in order with workers attached, and save the settings or the trained system after each."""
    with attach_workers(experiment, args):
        for stage_number, stage_function in stages.items():
            with time_stage(stage_number, experiment.output_directory):
                stage_function(experiment)
            if (
                stage_number >= TRAINING_STAGE
            ):  # saved after the stage, so that invalid audio leaves earlier results intact
                save_system(experiment)
            else:
                experiment.settings.write_yaml(experiment.output_directory)


def _build_recipe_parser() -> argparse.ArgumentParser:
    stage_list = ", ".join(f"{stage_number} {name}" for stage_number, name in enumerate(STAGE_NAMES))
    parser = script.Parser(
        prog="run.sh",
        description=f"Run the recipe. Stages: {stage_list}.",
        epilog="Anything after -- is passed to local/prepare.sh.",
    )
    add_system_options(parser, allow_multiple_settings=True)
    _add_variant_options(parser)
    parser.add_argument("--data", type=Path, metavar="DIR", help="a prepared data tree; skips stage 0")
    parser.add_argument("--corpus", type=Path, metavar="DIR", help="the corpus that stage 0 prepares")
    bundle_help = "score with this bundle without training; with --system, reuse its matching scorers"
    parser.add_argument("--bundle", type=Path, metavar="DIR", help=bundle_help)
    parser.add_argument(
        "--exp", type=Path, metavar="DIR", help="the experiment root; results go to DIR/NAME (default: exp)"
    )
    stages = range(len(STAGE_NAMES))
    parser.add_argument("--stage", type=int, choices=stages, default=0, metavar="N", help="the first stage to run")
    parser.add_argument(
        "--stop-stage", type=int, choices=stages, default=stages[-1], metavar="N", help="the last stage to run"
    )
    return parser


def _add_variant_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", help="the directory under the experiment root (default: the system's name)")
    parser.add_argument("--sets", metavar='"SET ..."', help="the sets to score (default: all)")
    parser.add_argument("--embedding-model", metavar="FILE|NAME", help="add a pretrained speaker network")


def _parse_set_names(args: argparse.Namespace) -> list[str] | None:
    return args.sets.replace(",", " ").split() if args.sets else None


def _make_display_path(path: Path) -> Path:
    """Return `path` relative to the working directory if it is inside it, for use in messages."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
