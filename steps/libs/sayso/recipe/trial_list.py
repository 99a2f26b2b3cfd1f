"""Scoring of a trial list with a bundle, through the recipe's stages."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from sayso.bundle.directory import Bundle
from sayso.core.errors import SaysoError
from sayso.core.executors import start_workers
from sayso.io.atomic import PathLike, check_output_is_not_input
from sayso.io.streams import open_output
from sayso.recipe.setup import open_scoring_job
from sayso.recipe.stages import enroll, features, score
from sayso.recipe.stages.fuse import apply_trained_fusion
from sayso.recipe.workspace import open_workspace

SET_NAME = "listed"


def score_trial_list(
    bundle: Bundle,
    enrollment_directory: Path,
    test_directory: Path,
    scores_path: PathLike,
    work_directory: Path | None = None,
    job_count: int | None = None,
    cmd: str = "local",
) -> None:
    """Score the trials of `test_directory` with `bundle` and write them to `scores_path`.

    Intermediate files go to `work_directory`, by default a temporary directory.
    """
    bundle.require_fusion()
    if Path(scores_path).is_dir():
        raise SaysoError(f"{scores_path}: the score output must be a file, got a directory. Pass a file path.")
    check_output_is_not_input(Path(scores_path), [test_directory / "trials"])
    with ExitStack() as stack:
        work_directory = work_directory or Path(stack.enter_context(TemporaryDirectory(prefix="sayso-score-")))
        experiment, _ = open_scoring_job(
            bundle.folder,
            work_directory,
            enrollment_directory,
            test_directory,
            set_name=SET_NAME,
            settings=bundle.system.settings,
        )
        # Opened first: it removes partial files, and scores_path may be inside work_directory.
        stack.enter_context(open_workspace(work_directory))
        output = stack.enter_context(open_output(scores_path))  # an unwritable path fails before scoring starts
        with start_workers(job_count, cmd) as experiment.workers:
            features.run_features_stage(experiment)
            enroll.run_enroll_stage(experiment)
            score.score_trials(experiment, experiment.trial_sets[SET_NAME])
            apply_trained_fusion(experiment, experiment.trial_sets[SET_NAME])
        with open(experiment.get_scores_path(SET_NAME), "rb") as score_stream:
            shutil.copyfileobj(score_stream, output)
