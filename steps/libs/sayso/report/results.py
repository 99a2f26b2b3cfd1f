"""Assembly of metrics into the structure of the JSON results."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import reduce
from operator import getitem
from typing import Any

from sayso.core.arrays import Floats
from sayso.evaluation.bootstrap import CONFIDENCE_LEVEL, MIN_BOOTSTRAP_SPEAKERS, SpeakerBootstrap
from sayso.evaluation.evaluator import Evaluator, Metrics, compute_metric_differences, compute_metric_intervals
from sayso.io.costs import Costs
from sayso.io.trials import Trials
from sayso.report.table import MAX_PRINTED_GROUPS

MIN_TRIALS_PER_CLASS = 100  # with fewer, one error changes the rate by more than one percentage point


def serialize_costs(costs: Costs) -> Metrics:
    return asdict(costs) | {"threshold": costs.threshold}


def get_trial_list_sizes(trials: Trials) -> Metrics:
    return {"trials": len(trials), "models": len(trials.models), "tests": len(trials.tests)}


def evaluate_system(evaluator: Evaluator, include_det: bool = False, include_intervals: bool = True) -> Metrics:
    """Return the metadata, confidence intervals, pooled metrics and breakdowns of `evaluator`."""
    protocol = evaluator.protocol
    intervals = (
        compute_metric_intervals(evaluator.compute_bootstrap_metrics(SpeakerBootstrap.from_protocol(protocol)))
        if include_intervals
        else {}
    )
    return _build_metadata(evaluator) | {"intervals": intervals} | evaluator.compute_metrics_table(include_det)


def _build_metadata(evaluator: Evaluator) -> Metrics:
    """Return the trial and speaker counts, costs and reliability warnings for `evaluator`."""
    protocol, warnings = evaluator.protocol, []
    trial_count, class_name = min((len(evaluator.targets), "target"), (len(evaluator.nontargets), "non-target"))
    if trial_count < MIN_TRIALS_PER_CLASS or evaluator.pooled_metrics["eer"] == 0:
        # Upper confidence bound of the error rate, given zero errors in trial_count independent trials.
        upper_bound = 1 - (1 - CONFIDENCE_LEVEL) ** (1 / trial_count)
        warnings.append(
            f"{trial_count:,} {class_name} trials are too few to measure this: even with no error among them, the "
            f"true error rate could be {100 * upper_bound:.2g}%."
        )
    if (line_trial_indices := protocol.trials.line_trial_indices) is not None:
        warnings.append(
            f"{len(line_trial_indices) - len(protocol.trials):,} lines repeat a trial. Each trial counts once."
        )
    metadata = {
        "speakers": protocol.speakers.enrolled_speaker_count,
        "costs": serialize_costs(evaluator.costs),
        "cautions": warnings,
    }
    return get_trial_list_sizes(protocol.trials) | metadata


def compare_systems(evaluators: dict[str, Evaluator], factor_names: Sequence[str] | None = None) -> Metrics:
    """Compare each of `evaluators` with the first on one trial list, pooled and per group of `factor_names`.

    `factor_names` defaults to the breakdowns with at most MAX_PRINTED_GROUPS groups.
    """
    baseline = next(iter(evaluators))
    bootstrap = SpeakerBootstrap.from_protocol(evaluators[baseline].protocol)
    resampled_metrics = {name: evaluator.compute_bootstrap_metrics(bootstrap) for name, evaluator in evaluators.items()}
    systems: Metrics = {
        name: {"threshold": evaluator.threshold, "intervals": compute_metric_intervals(resampled_metrics[name])}
        | evaluator.compute_metrics_table(include_det=True)
        for name, evaluator in evaluators.items()
    }
    if factor_names is None:
        factor_names = [
            factor for factor, groups in systems[baseline]["breakdowns"].items() if len(groups) <= MAX_PRINTED_GROUPS
        ]
    return _build_metadata(evaluators[baseline]) | {
        "systems": systems,
        "differences": _compute_baseline_differences(evaluators, resampled_metrics),
        "group_differences": {factor: _compute_group_differences(evaluators, factor) for factor in factor_names},
    }


def _compute_baseline_differences(
    evaluators: dict[str, Evaluator], resampled_metrics: dict[str, dict[str, Floats]]
) -> Metrics:
    baseline, *other_names = evaluators
    return {
        name: compute_metric_differences(
            evaluators[baseline].pooled_metrics,
            evaluators[name].pooled_metrics,
            resampled_metrics[baseline],
            resampled_metrics[name],
        )
        for name in other_names
    }


def _compute_group_differences(evaluators: dict[str, Evaluator], factor: str) -> Metrics:
    differences = {}
    for group_entries in zip(*(evaluator.iterate_group_evaluators(factor) for evaluator in evaluators.values())):
        group, baseline = group_entries[0]
        group_evaluators = {name: evaluator for name, (_, evaluator) in zip(evaluators, group_entries)}
        bootstrap = (
            SpeakerBootstrap.from_protocol(baseline.protocol)
            if baseline.protocol.target_speaker_count >= MIN_BOOTSTRAP_SPEAKERS
            else None
        )
        differences[group] = _compute_baseline_differences(
            group_evaluators,
            {name: evaluator.compute_bootstrap_metrics(bootstrap) for name, evaluator in group_evaluators.items()},
        )
    return differences


def select_system_entries(systems: Metrics, *keys: str) -> dict[str, Any]:
    """Return the entry at the nested `keys` of each of `systems`, by system name."""
    return {name: reduce(getitem, keys, system_results) for name, system_results in systems.items()}
