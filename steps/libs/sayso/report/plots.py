"""The report's charts, built from the metrics in results.json."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from sayso.core.arrays import Floats
from sayso.evaluation.evaluator import Metrics
from sayso.report.chart import PALETTE, Axis, Chart, Series, SeriesStyle, get_palette_color

# In percent, in priority order: a tick is drawn if it is at least MIN_TICK_SPACING from all earlier ticks.
DET_TICKS = (1, 10, 0.1, 0.01, 0.001, 0.0001, 5, 20, 40, 60, 80, 95, 99, 2, 0.5, 0.2, 0.05, 0.02, 30, 50, 3, 15, 7)
MIN_TICK_SPACING = 0.09  # fraction of the axis length
CLASS_COLORS = dict(zip(("target", "TW", "IC", "IW", "TC"), PALETTE)) | {"non-target": PALETTE[1]}


def make_det_chart(
    title: str, rows: dict[str, Metrics], xlim: Sequence[float] | None = None, ylim: Sequence[float] | None = None
) -> Chart:
    """Return a DET chart with a curve and an EER marker for each of `rows`. `xlim` and `ylim` are in percent."""
    eers = [row["eer"] for row in rows.values()]
    default_limits = (0.01 if min(eers) < 1 else 0.1, 60 if max(eers) < 30 else 95)
    x, y = (
        _make_det_axis("False accepts (%)", *xlim or default_limits),
        _make_det_axis("False rejects (%)", *ylim or default_limits),
    )
    diagonal = [min(x.lower_limit, y.lower_limit), max(x.upper_limit, y.upper_limit)]
    series = [Series("", diagonal, diagonal, style="dashed")]
    for index, (name, row) in enumerate(rows.items()):
        color, eer = CLASS_COLORS.get(name, get_palette_color(index)), _compute_probit([row["eer"]])
        far, frr = _compute_probit(row["det"]["far"]), _compute_probit(row["det"]["frr"])
        style: SeriesStyle = "line" if index < len(PALETTE) else "dashed"
        series += [
            Series(f"{name} (EER {row['eer']:.2f}%)", far, frr, color, style),
            Series("", eer, eer, color, "dots"),
        ]
    return Chart(title, x, y, series, square=True)


def make_distribution_chart(histograms: Metrics, threshold: float | None) -> Chart:
    """Return a chart of the per-class score `histograms`, with a vertical line at `threshold` if given."""
    edges = np.array(histograms["edges"])
    series = []
    for name, counts in histograms["counts"].items():
        percentages = 100 * np.array(counts) / sum(counts)
        series.append(Series(name, edges.repeat(2), np.r_[0, percentages.repeat(2), 0], CLASS_COLORS[name], "area"))
    y_max = 1.05 * max(max(class_series.y) for class_series in series)
    if threshold is not None:
        series.append(Series("threshold", [threshold] * 2, [0, y_max], style="dashed"))
    x, y = Axis.from_range("Score", edges[0], edges[-1]), Axis.from_range("Share of the class (%)", 0, y_max)
    return Chart("Score distributions", x, y, series, "Errors come from where the targets overlap the other classes.")


def make_calibration_chart(empirical_llrs: Metrics, is_calibrated: bool) -> Chart:
    """Return a chart of `empirical_llrs` against the score, with the identity line if `is_calibrated`."""
    scores, llrs = empirical_llrs["score"], empirical_llrs["llr"]
    series = [
        Series("observed", scores, llrs, get_palette_color(0)),
        Series("", scores, llrs, get_palette_color(0), "dots"),
    ]
    x, y = Axis.from_values("Score", scores), Axis.from_values("Observed log-likelihood ratio", llrs)
    if not is_calibrated:
        return Chart("What a score is worth", x, y, series, "Raw scores: a calibration would have to learn this curve.")
    series.append(
        Series("perfect calibration", [x.lower_limit, x.upper_limit], [x.lower_limit, x.upper_limit], style="dashed")
    )
    return Chart("Calibration", x, y, series, "A score should equal the log ratio of the two classes' densities there.")


def make_bayes_error_chart(points: Metrics, threshold: float) -> Chart:
    """Return a chart of actual and minimum DCF by Bayes threshold, with a vertical line at `threshold`."""
    thresholds = points["threshold"]
    series = [
        Series("actual DCF", thresholds, points["act_dcf"], get_palette_color(1)),
        Series("minDCF", thresholds, points["min_dcf"], get_palette_color(0)),
        Series("this report's costs", [threshold] * 2, [0, 1.2], style="dashed"),
    ]
    x, y = (
        Axis.from_range("Threshold that the costs imply", thresholds[0], thresholds[-1]),
        Axis.from_range("DCF", 0, 1.2),
    )
    return Chart("Cost at other operating points", x, y, series, "The gap between the lines is lost to calibration.")


def make_training_chart(name: str, passes: list[Metrics]) -> Chart:
    """Return a chart of the first metric recorded in `passes`, with the Gaussian counts in the caption."""
    key = next(key for key in passes[0] if key not in ("pass", "gaussians"))
    pass_numbers, values = [record["pass"] for record in passes], [record[key] for record in passes]
    series = [
        Series("", pass_numbers, values, get_palette_color(0)),
        Series("", pass_numbers, values, get_palette_color(0), "dots"),
    ]
    if validation_records := [record for record in passes if "validation_loss" in record]:
        losses = [record["validation_loss"] for record in validation_records]
        series[0] = replace(series[0], label="training")
        series.append(
            Series("validation", [record["pass"] for record in validation_records], losses, get_palette_color(1))
        )
        values = values + losses
    x = Axis.from_range("Pass", 0, pass_numbers[-1] + 1, integer_ticks=True)
    y = Axis.from_values("Log-likelihood a frame" if key == "log_likelihood" else key.capitalize(), values)
    gaussian_counts = [record["gaussians"] for record in passes if "gaussians" in record]
    caption = f"From {gaussian_counts[0]:,.0f} to {gaussian_counts[-1]:,.0f} Gaussians." if gaussian_counts else ""
    return Chart(f"Training: {name}", x, y, series, caption)


def _make_det_axis(label: str, low: float, high: float) -> Axis:
    lower_limit, upper_limit = _compute_probit([low, high]).tolist()
    ticks: dict[float, str] = {}
    for percent in (low, high, *DET_TICKS):
        deviate = float(_compute_probit([percent])[0])
        if low <= percent <= high and all(
            abs(deviate - tick) > MIN_TICK_SPACING * (upper_limit - lower_limit) for tick in ticks
        ):
            ticks[deviate] = f"{percent:g}"
    return Axis(label, lower_limit, upper_limit, dict(sorted(ticks.items())))


def _compute_probit(percents: Sequence[float]) -> Floats:
    """Return the normal deviates of `percents`. 0 and 100 map to finite values outside any plot range."""
    inverse_cdf = NormalDist().inv_cdf
    return np.array([inverse_cdf(min(max(percent / 100, 1e-9), 1 - 1e-9)) for percent in percents])
