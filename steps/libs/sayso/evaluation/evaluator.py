"""Metrics of one system on one trial list, as dicts and lists. Rates are in percent, as in Kaldi."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sayso.core.arrays import Bools, Floats, Ints, group_by_label
from sayso.evaluation import curves
from sayso.evaluation.bootstrap import SpeakerBootstrap, compute_confidence_interval
from sayso.evaluation.metrics import ErrorCurve, compute_actual_dcf, compute_cllr, compute_error_rates
from sayso.evaluation.protocol import EvaluationProtocol
from sayso.evaluation.significance import compute_bootstrap_p_value, run_proportion_test
from sayso.io.costs import DEFAULT_COSTS, Costs
from sayso.io.trials import TRIAL_TYPES

type Metrics = dict[str, Any]

TRIAL_TYPE_FACTOR = "trial type"
MAX_CURVES = 6  # a breakdown with more groups gets a table and no DET plot
HARDEST_TRIAL_COUNT = 8


@dataclass(frozen=True)
class Evaluator:
    protocol: EvaluationProtocol
    scores: Floats  # (trials,)
    costs: Costs = DEFAULT_COSTS
    is_calibrated: bool = True  # scores are log-likelihood ratios, which actual DCF and Cllr require
    threshold: float | None = None  # fixed on a development set

    @cached_property
    def targets(self) -> Floats:
        return self.scores[self.protocol.is_target]

    @cached_property
    def nontargets(self) -> Floats:
        return self.scores[~self.protocol.is_target]

    @cached_property
    def curve(self) -> ErrorCurve:
        return ErrorCurve.from_scores(self.targets, self.nontargets)

    @cached_property
    def pooled_metrics(self) -> Metrics:
        return self._compute_row(self.targets, self.nontargets, self.curve)

    def compute_pooled_row(self, det: bool = False) -> Metrics:
        """Return the metrics over all trials, with DET points if `det` is true."""
        return self.pooled_metrics | ({"det": curves.compute_det_points(self.curve)} if det else {})

    def compute_breakdown(self, factor_name: str, include_det: bool = False) -> dict[str, Metrics]:
        """Return the metrics of each group of `factor_name`. Each trial type is evaluated against all targets."""
        if factor_name == TRIAL_TYPE_FACTOR:
            return {
                trial_type: self._compute_group_row(self.targets, scores, include_det)
                for trial_type, scores in self._group_nontargets_by_type(slice(None)).items()
            }
        factor, rows = self.protocol.factors[factor_name], {}
        for group_index, trial_indices in group_by_label(factor.group_indices):
            scores, is_target = self.scores[trial_indices], self.protocol.is_target[trial_indices]
            targets = scores[is_target]
            rows[factor.group_names[group_index]] = row = self._compute_group_row(
                targets, scores[~is_target], include_det
            )
            if len(targets):
                scores_by_type = self._group_nontargets_by_type(trial_indices)
                row |= {
                    f"eer_{trial_type}": 100 * ErrorCurve.from_scores(targets, scores_by_type[trial_type]).compute_eer()
                    for trial_type in scores_by_type
                }
        return rows

    def compute_metrics_table(self, include_det: bool = False) -> Metrics:
        """Return the pooled metrics and all breakdowns, with DET points if `include_det` is true."""
        rows_by_type = self.compute_breakdown(TRIAL_TYPE_FACTOR, include_det)
        breakdowns = {TRIAL_TYPE_FACTOR: rows_by_type} if rows_by_type else {}
        for name, factor in self.protocol.factors.items():
            breakdowns[name] = self.compute_breakdown(name, include_det and len(factor.group_names) <= MAX_CURVES)
        pooled = self.compute_pooled_row(include_det) | {
            f"eer_{trial_type}": row["eer"] for trial_type, row in rows_by_type.items()
        }
        return {"pooled": pooled, "breakdowns": breakdowns}

    def iterate_group_evaluators(self, factor_name: str) -> Iterator[tuple[str, Evaluator]]:
        """Yield (group name, Evaluator) for each group of `factor_name` that has both targets and non-targets."""
        protocol, is_target = self.protocol, self.protocol.is_target
        if factor_name == TRIAL_TYPE_FACTOR:
            group_masks = (
                (trial_type, is_target | (protocol.trials.trial_type == code))
                for code, trial_type in enumerate(TRIAL_TYPES)
            )
        else:
            factor = protocol.factors[factor_name]
            group_masks = ((group, factor.group_indices == code) for code, group in enumerate(factor.group_names))
        for group, mask in group_masks:
            if is_target[mask].any() and not is_target[mask].all():
                yield group, replace(self, protocol=protocol.select_trials(mask), scores=self.scores[mask])

    def compute_bootstrap_metrics(self, bootstrap: SpeakerBootstrap | None) -> dict[str, Floats]:
        """Return a (resamples,) array per pooled metric, or {} if `bootstrap` is None."""
        if bootstrap is None:
            return {}
        metrics = bootstrap.compute_resampled_metrics(self.scores, self.curve, self.costs, self.threshold)
        return {name: values for name, values in metrics.items() if name in self.pooled_metrics}

    def compute_diagnostics(self, floor_score: float = -np.inf) -> Metrics:
        """Return score histograms, calibration curves and the hardest trials. `floor_score` marks unscored trials."""
        is_scored, is_target = self.scores > floor_score, self.protocol.is_target
        if not ((is_scored & is_target).any() and (is_scored & ~is_target).any()):
            is_scored[:] = True
        targets, nontargets = self.scores[is_scored & is_target], self.scores[is_scored & ~is_target]
        histograms = curves.compute_score_histograms(
            {"target": targets} | (self._group_nontargets_by_type(is_scored) or {"non-target": nontargets})
        )
        diagnostics = {
            "histograms": histograms,
            "observed_llrs": curves.compute_empirical_llrs(targets, nontargets, np.array(histograms["edges"][::2])),
            "hardest": {
                "targets": self._find_hardest_trials(is_scored & is_target, -targets),
                "nontargets": self._find_hardest_trials(is_scored & ~is_target, nontargets),
            },
        }
        if self.is_calibrated:
            diagnostics["bayes_errors"] = curves.compute_bayes_error_curves(self.targets, self.nontargets, self.curve)
        return diagnostics

    def _compute_row(self, targets: Floats, nontargets: Floats, curve: ErrorCurve) -> Metrics:
        row: Metrics = {"targets": len(targets), "nontargets": len(nontargets)}
        row |= {
            "eer": 100 * curve.compute_eer(),
            "min_dcf": curve.compute_min_dcf(self.costs),
            "min_cllr": curve.compute_min_cllr(),
        }
        if self.is_calibrated:
            row |= {
                "act_dcf": compute_actual_dcf(targets, nontargets, self.costs),
                "cllr": compute_cllr(targets, nontargets),
            }
        if self.threshold is not None:
            far, frr = compute_error_rates(targets, nontargets, self.threshold)
            row |= {"far": 100 * far, "frr": 100 * frr, "hter": 50 * (far + frr)}
        return row

    def _compute_group_row(self, targets: Floats, nontargets: Floats, include_det: bool) -> Metrics:
        if not len(targets) or not len(nontargets):
            return {"targets": len(targets), "nontargets": len(nontargets)}
        curve = ErrorCurve.from_scores(targets, nontargets)
        return self._compute_row(targets, nontargets, curve) | (
            {"det": curves.compute_det_points(curve)} if include_det else {}
        )

    def _group_nontargets_by_type(self, selection: Ints | Bools | slice) -> dict[str, Floats]:
        """Return the non-target scores in `selection` by trial type, omitting empty types."""
        if self.protocol.trials.trial_type is None:
            return {}
        scores, trial_types = self.scores[selection], self.protocol.trials.trial_type[selection]
        is_nontarget = ~self.protocol.is_target[selection]
        scores_by_type = {
            trial_type: scores.compress(is_nontarget & (trial_types == code))
            for code, trial_type in enumerate(TRIAL_TYPES)
        }
        return {trial_type: scores for trial_type, scores in scores_by_type.items() if len(scores)}

    def _find_hardest_trials(self, mask: Bools, error_scores: Floats) -> list[Metrics]:
        """Return the trials in `mask` with the highest `error_scores`.

        At most one trial per test is included, because one bad recording would otherwise fill the list.
        """
        trials, phrases = self.protocol.trials, self.protocol.model_phrases
        candidate_count = min(len(error_scores), 100 * HARDEST_TRIAL_COUNT)
        indices = np.argpartition(error_scores, -candidate_count)[-candidate_count:]
        indices = np.flatnonzero(mask)[indices[np.argsort(-error_scores[indices])]]
        indices = indices[np.sort(np.unique(trials.test[indices], return_index=True)[1])[:HARDEST_TRIAL_COUNT]]
        return [
            {
                "model": trials.models[trials.model[trial_index]],
                "test": trials.tests[trials.test[trial_index]],
                "phrase": None if phrases is None else phrases[trials.model[trial_index]],
                "type": None if trials.trial_type is None else TRIAL_TYPES[trials.trial_type[trial_index]],
                "score": float(self.scores[trial_index]),
            }
            for trial_index in indices
        ]


def compute_metric_intervals(resampled_metrics: dict[str, Floats]) -> dict[str, list[float]]:
    """Return the confidence interval of each metric in `resampled_metrics`."""
    return {name: compute_confidence_interval(values) for name, values in resampled_metrics.items()}


def compute_metric_differences(
    first: Metrics, second: Metrics, first_resamples: dict[str, Floats], second_resamples: dict[str, Floats]
) -> Metrics:
    """Return the pooled metrics of `second` minus those of `first`, with confidence intervals and p-values."""
    differences: Metrics = {}
    for name in ("eer", "min_dcf", "act_dcf", "cllr", "hter"):
        if name in first and name in second:
            differences[name] = {"difference": second[name] - first[name]}
            if name in first_resamples:
                paired_differences = second_resamples[name] - first_resamples[name]
                differences[name] |= {
                    "interval": compute_confidence_interval(paired_differences),
                    "p_bootstrap": compute_bootstrap_p_value(paired_differences),
                }

    # Without a development set threshold, each system is tested at its EER operating point.
    tested_metric, far_key, frr_key = ("hter", "far", "frr") if "hter" in differences else ("eer", "eer", "eer")
    first_rates, second_rates = ((row[far_key] / 100, row[frr_key] / 100) for row in (first, second))
    z, p_value = run_proportion_test(first_rates, second_rates, first["targets"], first["nontargets"])
    differences[tested_metric] |= {"z": z, "p_proportion": p_value}
    return differences
