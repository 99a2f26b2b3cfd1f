"""Plot data for the report, as short JSON-serializable lists."""

from typing import Any

import numpy as np

from sayso.core.arrays import Floats
from sayso.evaluation.metrics import ErrorCurve
from sayso.io.costs import Costs

DET_STEPS = 150
HISTOGRAM_BINS = 60
HISTOGRAM_TAIL = 0.005  # fraction of each class that may be outside the plot range at either end
MIN_BIN_COUNT = 3
BAYES_THRESHOLDS = np.linspace(-4, 8, 49)


def compute_det_points(curve: ErrorCurve) -> dict[str, list[float]]:
    """Return the subsampled FAR and FRR of `curve`, in percent."""
    curve = curve.subsample_points(DET_STEPS)
    return {"far": _round_values(100 * curve.far), "frr": _round_values(100 * curve.frr)}


def compute_score_histograms(scores_by_class: dict[str, Floats]) -> dict[str, Any]:
    """Return common bin edges, and the bin counts of each class in `scores_by_class`."""
    quantiles = np.array(
        [np.quantile(scores, [HISTOGRAM_TAIL, 1 - HISTOGRAM_TAIL]) for scores in scores_by_class.values()]
    )
    margin = 0.05 * np.ptp(quantiles) or 0.5
    edges = np.linspace(quantiles.min() - margin, quantiles.max() + margin, HISTOGRAM_BINS + 1)
    counts = {name: np.histogram(scores, edges)[0].tolist() for name, scores in scores_by_class.items()}
    return {"edges": edges.tolist(), "counts": counts}


def compute_empirical_llrs(targets: Floats, nontargets: Floats, edges: Floats) -> dict[str, list[float]]:
    """Return the bin centers and log density ratios of the bins with at least MIN_BIN_COUNT scores of each class."""
    target_counts, nontarget_counts = np.histogram(targets, edges)[0], np.histogram(nontargets, edges)[0]
    is_populated = np.minimum(target_counts, nontarget_counts) >= MIN_BIN_COUNT
    density_ratios = (target_counts[is_populated] / len(targets)) / (nontarget_counts[is_populated] / len(nontargets))
    return {
        "score": ((edges[:-1] + edges[1:]) / 2)[is_populated].tolist(),
        "llr": _round_values(np.log(density_ratios)),
    }


def compute_bayes_error_curves(targets: Floats, nontargets: Floats, curve: ErrorCurve) -> dict[str, list[float]]:
    """Return the actual and minimum DCF at the operating points whose Bayes thresholds are BAYES_THRESHOLDS."""
    operating_points = [Costs(1, 1, 1 / (1 + np.exp(threshold))) for threshold in BAYES_THRESHOLDS]
    edges = np.r_[-np.inf, BAYES_THRESHOLDS]
    frr, true_reject_rates = (np.histogram(scores, edges)[0].cumsum() / len(scores) for scores in (targets, nontargets))
    return {
        "threshold": BAYES_THRESHOLDS.tolist(),
        "act_dcf": _round_values(
            np.array([costs.compute_dcf(*rates) for costs, *rates in zip(operating_points, 1 - true_reject_rates, frr)])
        ),
        "min_dcf": _round_values(np.array([curve.compute_min_dcf(costs) for costs in operating_points])),
    }


def _round_values(values: Floats) -> list[float]:
    """Return `values` as a list, rounded to 5 significant digits."""
    return [float(f"{value:.5g}") for value in values.tolist()]
