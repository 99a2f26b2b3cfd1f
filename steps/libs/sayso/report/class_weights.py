"""Learned fusion weights per acoustic class, for checking whether a fuser downweights silence."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sayso.core.arrays import Floats
from sayso.report.chart import get_palette_color
from sayso.report.image import write_figure

WEIGHT_AXIS_LABEL = "Learned weight (mean size 1)"
SILENCE_FRACTION_RANGES = {"speech": (0, 0.2), "mixed": (0.2, 0.8), "silence": (0.8, np.inf)}  # by Gaussian category


@dataclass(frozen=True)
class GaussianWeights:
    weights: dict[str, Floats]  # (gaussians,) for each fuser
    frame_counts: Floats  # frames assigned to each Gaussian
    relative_energy_db: Floats  # mean energy of those frames, relative to their recordings' mean
    silence_fractions: Floats  # fraction of those frames that the silence detector would drop

    def format_summary(self) -> str:
        lines = []
        for fuser, weights in self.weights.items():
            energy_correlation, silence_correlation = (
                _compute_correlation(weights, self.relative_energy_db),
                _compute_correlation(weights, self.silence_fractions),
            )
            lines.append(
                f"{fuser}: correlation with energy {energy_correlation:+.2f}, "
                f"with the share of silence {silence_correlation:+.2f}"
            )
            for category, (low, high) in SILENCE_FRACTION_RANGES.items():
                mask = (low <= self.silence_fractions) & (self.silence_fractions < high) & (self.frame_counts > 0)
                if mask.any():
                    lines.append(
                        f"  {category:8}{mask.sum():5} Gaussians, "
                        f"{self.frame_counts[mask].sum() / self.frame_counts.sum():4.0%} of the frames, mean weight "
                        f"{weights[mask].mean():+.2f}"
                    )
        return "\n".join(lines)

    def write_plot(self, path: Path) -> None:
        has_frames, marker_areas = self.frame_counts > 0, 14 * np.sqrt(self.frame_counts / self.frame_counts.mean())
        x_values_by_label = {
            "Energy (dB above the recording's mean)": self.relative_energy_db,
            "Silence frames (%)": 100 * self.silence_fractions,
        }
        with write_figure(path, (10, 4)) as figure:
            subplots = figure.subplots(1, 2, sharey=True)
            for axes, (label, x) in zip(subplots, x_values_by_label.items()):
                axes.axhline(0, color="grey", linewidth=0.8)
                for index, (fuser, weights) in enumerate(self.weights.items()):
                    axes.scatter(
                        x[has_frames],
                        weights[has_frames],
                        marker_areas[has_frames],
                        get_palette_color(index),
                        alpha=0.6,
                        lw=0,
                        label=fuser,
                    )
                axes.set_xlabel(label)
            subplots[0].set_ylabel(WEIGHT_AXIS_LABEL)
            figure.legend(*subplots[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
            figure.suptitle("One dot a Gaussian; larger dots win more frames")


@dataclass(frozen=True)
class PhoneWeights:
    weights: dict[str, Floats]  # class weights by phone

    @property
    def mean_weights(self) -> dict[str, float]:
        """Return the mean weight by phone, in descending order."""
        means = {phone: float(class_weights.mean()) for phone, class_weights in self.weights.items()}
        return dict(sorted(means.items(), key=lambda item: -item[1]))

    def format_summary(self) -> str:
        return "\n".join(f"{phone} {weight:+.2f}" for phone, weight in self.mean_weights.items())

    def write_plot(self, path: Path) -> None:
        means = self.mean_weights
        with write_figure(path, (min(40, max(6, 0.3 * len(means))), 4)) as figure:
            axes = figure.subplots()
            axes.bar(range(len(means)), list(means.values()), color=get_palette_color(0))
            for index, phone in enumerate(means):
                axes.plot([index] * len(self.weights[phone]), self.weights[phone], ".", color=get_palette_color(1))
            axes.axhline(0, color="grey", linewidth=0.8)
            axes.set_xticks(range(len(means)), list(means), rotation=90)
            axes.set(ylabel=WEIGHT_AXIS_LABEL, title="Each phone's mean weight; dots are its classes")


def _compute_correlation(first: Floats, second: Floats) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
