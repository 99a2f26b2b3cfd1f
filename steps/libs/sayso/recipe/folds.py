"""Cross-validation: the recipe runs on each fold of a data tree, and the eval scores are pooled."""

import io
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from sayso.evaluation.evaluator import Evaluator, Metrics
from sayso.io.atomic import read_json
from sayso.io.costs import Costs
from sayso.io.trials import Trials, read_score_file, read_scores, write_scores
from sayso.recipe.experiment import Experiment
from sayso.recipe.stages.report import print_results, write_results
from sayso.recipe.workspace import open_workspace
from sayso.report.inputs import read_protocol
from sayso.report.results import evaluate_system
from sayso.system.trained import FLOOR_SCORE

POOLED_SET_NAME = "eval"
SCORES_FILE = f"scores/{POOLED_SET_NAME}.scores"
UNCALIBRATED_WARNING = (
    "Raw score scales differ between folds, so the pooled metrics may be worse than the per-fold metrics."
)
log = logging.getLogger("sayso")


def run_recipe_folds(
    data_root: Path,
    folds: Sequence[str],
    output_directory: Path,
    run_tree: Callable[[Path, Path], Experiment],
    should_report: bool,
) -> None:
    """Call `run_tree(data_root, output_directory)` for each of `folds`, and pool the results if `should_report`."""
    warnings: list[str] = []
    for fold_number, fold in enumerate(folds, 1):
        log.info("Fold %d of %d", fold_number, len(folds))
        with (
            open_workspace(output_directory / fold),
            redirect_stdout(io.StringIO()),
        ):  # only the pooled table is printed
            experiment = run_tree(data_root / fold, output_directory / fold)
        warnings += experiment.warnings
        for name in (SCORES_FILE, "results.json", "report.html"):  # they may include this fold's previous scores
            (output_directory / name).unlink(missing_ok=True)
    if should_report and POOLED_SET_NAME in experiment.trial_sets:
        results = _pool_fold_results(
            data_root,
            {fold: output_directory / fold for fold in folds},
            output_directory,
            list(dict.fromkeys(warnings)),
        )
        write_results(output_directory, results)
        print_results(output_directory, results)


def _pool_fold_results(
    data_root: Path, fold_directories: dict[str, Path], output_directory: Path, warnings: list[str]
) -> Metrics:
    trial_lists, scores = zip(
        *(read_score_file(fold_directory / SCORES_FILE) for fold_directory in fold_directories.values())
    )
    write_scores(output_directory / SCORES_FILE, Trials.from_concatenation(trial_lists), np.concatenate(scores))

    results_by_fold = {
        fold: read_json(fold_directory / "results.json") for fold, fold_directory in fold_directories.items()
    }
    first_results, protocol = next(iter(results_by_fold.values())), read_protocol(data_root / f"{POOLED_SET_NAME}_test")
    costs = Costs(*(first_results["costs"][name] for name in ("miss", "false_alarm", "p_target")))
    is_calibrated = all(fold_results["calibrated"] for fold_results in results_by_fold.values())
    evaluator = Evaluator(protocol, read_scores(output_directory / SCORES_FILE, protocol.trials), costs, is_calibrated)
    metrics = evaluate_system(evaluator, include_det=True) | evaluator.compute_diagnostics(FLOOR_SCORE)
    metrics["cautions"] += warnings + [UNCALIBRATED_WARNING] * (not is_calibrated)
    metrics["remark"] = (
        f"Pooled over {len(fold_directories)} folds, each scored by a system that was not trained on its speakers."
    )

    def merge_by_fold(key: str) -> Metrics:
        return {
            f"{fold}/{name}": value
            for fold, fold_results in results_by_fold.items()
            for name, value in fold_results[key].items()
        }

    seconds: Counter[str] = Counter()
    for fold_results in results_by_fold.values():
        seconds.update(fold_results["seconds"])
    return {
        "system": output_directory.name,
        "calibrated": is_calibrated,
        "costs": first_results["costs"],
        "threshold": None,
        "sets": {POOLED_SET_NAME: metrics},
        "note": first_results["note"],
        "decisions": {},
        "training": merge_by_fold("training"),
        "seconds": dict(seconds),
        "left_out": merge_by_fold("left_out"),
    }
