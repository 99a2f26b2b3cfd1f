"""The GMM-HMM paper's table for any text-dependent data tree: the GMM-HMM system and its two baselines."""

import argparse
from collections.abc import Sequence

from sayso.evaluation.evaluator import Evaluator, Metrics
from sayso.recipe.analysis.variants import read_protocol_and_costs, read_set_scores, run_variant
from sayso.report import results
from sayso.report.export import MetricsTable, collect_table_notes
from sayso.report.table import COLUMNS, MetricColumn, select_columns
from sayso.system.settings import SystemSettings, load_settings

SYSTEM_ROW_LABELS = {"xvector": "x-vector", "ivector_hmm": "i-vector/HMM", "gmm_hmm": "GMM-HMM"}
TABLE_COLUMNS = {key: COLUMNS[key] for key in ("eer", "min_dcf")} | {
    f"eer_{trial_type}": MetricColumn(f"EER TC-{trial_type}", ".2f", "%") for trial_type in ("IC", "TW", "IW")
}


def evaluate_baselines(args: argparse.Namespace) -> Metrics:
    """Return the metrics of each system's raw scores on `args.set`, and their differences from the x-vector system."""
    settings_by_system = _load_baseline_settings(args.opt)
    # Run the GMM-HMM first, so that a data tree without fixed phrases fails early.
    experiments = {
        name: run_variant(args, args.exp / name, settings_by_system[name], [args.set])
        for name in reversed(SYSTEM_ROW_LABELS)
    }
    protocol, costs = read_protocol_and_costs(experiments["gmm_hmm"], args.set)
    evaluators = {
        row_label: Evaluator(protocol, read_set_scores(experiments[name], args.set), costs, False)
        for name, row_label in SYSTEM_ROW_LABELS.items()
    }
    comparison = results.compare_systems(evaluators)
    comparison["cautions"] += experiments["gmm_hmm"].warnings
    return comparison | {"set": args.set}


def build_trial_type_table(comparison: Metrics) -> MetricsTable:
    """Return a table of each system's pooled EER and minDCF, and its EER for each non-target trial type."""
    pooled_metrics = results.select_system_entries(comparison["systems"], "pooled")
    rows = [([name], row) for name, row in pooled_metrics.items()]
    return MetricsTable(
        ["System"], select_columns(pooled_metrics.values(), TABLE_COLUMNS), rows, collect_table_notes(comparison)
    )


def _load_baseline_settings(options: Sequence[str]) -> dict[str, SystemSettings]:
    """Return each system's settings with `options` applied.

    A scorer, front-end or HMM option applies only to the systems that have that section; any other applies to all.
    """
    prefixes_by_system = {name: _list_option_prefixes(load_settings(name)) for name in SYSTEM_ROW_LABELS}
    options_by_system: dict[str, list[str]] = {name: [] for name in SYSTEM_ROW_LABELS}
    for option in options:
        for name in [
            name for name, prefixes in prefixes_by_system.items() if option.startswith(prefixes)
        ] or SYSTEM_ROW_LABELS:
            options_by_system[name].append(option)
    return {name: load_settings(name, system_options) for name, system_options in options_by_system.items()}


def _list_option_prefixes(settings: SystemSettings) -> tuple[str, ...]:
    prefixes = [f"scorers.{name}." for name in settings.scorers] + [f"features.{name}." for name in settings.features]
    return (*prefixes, "hmm.") if settings.hmm else tuple(prefixes)
