"""Stage 6: the error rate table, results.json and report.html."""

import textwrap
from pathlib import Path

from sayso.core.paths import list_matching_paths, path_exists
from sayso.evaluation.evaluator import Evaluator, Metrics
from sayso.evaluation.metrics import compute_eer_threshold
from sayso.io.atomic import read_json, write_json
from sayso.io.costs import read_costs
from sayso.io.trials import read_scores
from sayso.recipe.data import TrialSet
from sayso.recipe.excluded_utterances import read_excluded_utterances
from sayso.recipe.experiment import ReportingJob
from sayso.recipe.stages.score import load_fusion
from sayso.recipe.storage.features import StoredFeatures
from sayso.recipe.workspace import STAGE_NAMES, read_stage_seconds
from sayso.report.inputs import get_no_metrics_reason, read_protocol
from sayso.report.page import write_report
from sayso.report.results import evaluate_system, get_trial_list_sizes, serialize_costs
from sayso.report.table import format_set_table
from sayso.system.files import DECISIONS_FILE
from sayso.system.trained import FLOOR_SCORE


def run_report_stage(experiment: ReportingJob) -> None:
    output_directory = experiment.output_directory
    for trial_set in experiment.trial_sets.values():
        experiment.get_raw_scores_artifact(trial_set).require_current()
        experiment.get_scores_artifact(trial_set).require_current()
    results: Metrics = _evaluate_sets(experiment) | {
        "note": experiment.data_note,
        "decisions": read_json(output_directory / DECISIONS_FILE)["channels"]
        if path_exists(output_directory / DECISIONS_FILE)
        else {},
        "training": _read_training_curves(experiment),
        "seconds": _get_stage_durations(output_directory),
        "left_out": _collect_excluded_utterances(experiment),
    }
    with experiment.get_report_artifact().write_outputs():
        write_results(output_directory, results)
    print_results(output_directory, results)


def write_results(output_directory: Path, results: Metrics) -> None:
    write_json(output_directory / "results.json", results)
    write_report(output_directory / "report.html", results)


def print_results(output_directory: Path, results: Metrics) -> None:
    for name, metrics in reversed(results["sets"].items()):  # the most important set is printed last
        print(
            f"\n{format_set_table(name, metrics, omit_large_breakdowns=True)}"
            if "pooled" in metrics
            else f"\n{name}: {metrics['remark']}"
        )
    print(f"\nReport: {output_directory / 'report.html'}", flush=True)
    if results["note"]:
        print(textwrap.fill(results["note"], 100, break_long_words=False, break_on_hyphens=False), flush=True)


def _evaluate_sets(experiment: ReportingJob) -> Metrics:
    """Return the metrics of all sets. Dev is evaluated first, since it determines the threshold, and listed last."""
    is_calibrated = experiment.settings.fusion is not None and load_fusion(experiment).is_calibrated
    metrics_by_set: Metrics = {}
    threshold, costs = None, experiment.settings.evaluation.costs.override_costs(read_costs(experiment.data_root))
    for trial_set in sorted(
        experiment.trial_sets.values(), key=lambda trial_set: trial_set.name != experiment.dev_name
    ):
        name, trials = trial_set.name, trial_set.test_split.data.load_trials()
        if reason := get_no_metrics_reason(trials):
            remark = f"No error rates, as {reason}. The scores are in scores/{name}.scores."
            metrics_by_set[name] = get_trial_list_sizes(trials) | {"remark": remark}
            continue
        protocol = read_protocol(trial_set.test_split.data.path, trial_set.enrollment_split.data.path, trials)
        scores = read_scores(experiment.get_scores_path(name), trials)
        if name == experiment.dev_name:
            threshold = compute_eer_threshold(scores[protocol.is_target], scores[~protocol.is_target])
        evaluator = Evaluator(protocol, scores, costs, is_calibrated, threshold)
        metrics_by_set[name] = (
            evaluate_system(evaluator, include_det=True)
            | evaluator.compute_diagnostics(FLOOR_SCORE)
            | _get_dev_remark(experiment, trial_set)
        )
        metrics_by_set[name]["cautions"] += experiment.warnings
    return {
        "system": experiment.output_directory.name,
        "calibrated": is_calibrated,
        "costs": serialize_costs(costs),
        "threshold": threshold,
        "sets": {
            name: metrics_by_set[name] for name in sorted(metrics_by_set, key=lambda name: name == experiment.dev_name)
        },
    }


def _get_dev_remark(experiment: ReportingJob, trial_set: TrialSet) -> Metrics:
    if trial_set.name != experiment.dev_name:
        return {}
    if experiment.settings.fusion is None:
        return {"remark": "The threshold was set on these trials."}
    return {"remark": "The fusion and the threshold were fitted on these trials; the scores are out of fold."}


def _read_training_curves(experiment: ReportingJob) -> dict[str, list[Metrics]]:
    """Return the training curves of the current artifacts, ignoring those of scorers that were removed."""
    paths = list_matching_paths(experiment.output_directory / "curves", "*.json")
    return {
        path.stem.removeprefix("scorer."): read_json(path)
        for artifact in experiment.get_training_artifacts()
        for path in paths
        if path.name.startswith(f"{artifact.name}.")
    }


def _get_stage_durations(output_directory: Path) -> dict[str, float]:
    seconds = read_stage_seconds(output_directory)
    return {name: seconds[name] for name in STAGE_NAMES[:-1] if name in seconds}


def _collect_excluded_utterances(experiment: ReportingJob) -> dict[str, dict[str, str]]:
    """Return split name -> utterance -> reason for every excluded utterance."""
    output_directory = experiment.output_directory
    stage_directories = {"train": output_directory / "ali"} if experiment.settings.hmm else {}
    for name, trial_set in experiment.trial_sets.items():
        stage_directories[trial_set.enrollment_split.name] = experiment.get_model_directory(trial_set.enrollment_split)
        stage_directories[trial_set.test_split.name] = experiment.get_raw_scores_directory(name)
    reasons_by_split = {}
    for split in experiment.splits:
        reasons = StoredFeatures(output_directory, split.name).index.excluded_utterances
        if split.name in stage_directories:
            reasons |= read_excluded_utterances(stage_directories[split.name])
        if reasons:
            reasons_by_split[split.name] = dict(sorted(reasons.items()))
    return reasons_by_split
