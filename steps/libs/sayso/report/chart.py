"""Renderer-independent chart data, drawn as inline SVG by the HTML pages and as image files by `image.py`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sayso.core.arrays import Floats

# The Okabe-Ito colorblind-safe palette, without yellow.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
GUIDE_COLOR = "#8a93a0"
MAX_TICKS = 8

type SeriesStyle = Literal["line", "dashed", "area", "dots"]


@dataclass(frozen=True)
class Axis:
    label: str
    lower_limit: float
    upper_limit: float
    ticks: dict[float, str]

    @classmethod
    def from_range(cls, label: str, low: float, high: float, integer_ticks: bool = False) -> Axis:
        """Return an axis from `low` to `high` with round tick values, restricted to integers if `integer_ticks`."""
        if high <= low:
            low, high = low - 1, high + 1
        min_step = max((high - low) / MAX_TICKS, float(integer_ticks))
        magnitude = 10.0 ** math.floor(math.log10(min_step))
        step = next(magnitude * multiplier for multiplier in (1, 2, 5, 10) if magnitude * multiplier >= min_step)
        ticks = [step * tick_index for tick_index in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return cls(label, low, high, {tick: f"{tick:g}".replace("-", "−") for tick in ticks})

    @classmethod
    def from_values(cls, label: str, values: Sequence[float]) -> Axis:
        margin = 0.05 * (max(values) - min(values))
        return cls.from_range(label, min(values) - margin, max(values) + margin)

    def normalize_values(self, values: Floats | float) -> Floats:
        """Return `values` mapped linearly so that lower_limit is 0 and upper_limit is 1."""
        return np.subtract(values, self.lower_limit) / (self.upper_limit - self.lower_limit)


@dataclass(frozen=True)
class Series:
    label: str  # empty omits the series from the legend
    x: Sequence[float] | Floats
    y: Sequence[float] | Floats
    color: str = GUIDE_COLOR
    style: SeriesStyle = "line"


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: list[Series]
    caption: str = ""
    square: bool = False

    def compute_pixel_coordinates(self, series: Series, width: int, height: int) -> list[list[float]]:
        """Return the (x, y) pixel coordinates of `series`, relative to the top left corner of the plot area."""
        x, y = (
            self.x.normalize_values(np.asarray(series.x, float)),
            self.y.normalize_values(np.asarray(series.y, float)),
        )
        return np.c_[width * x, height * (1 - y)].round(1).tolist()


def get_palette_color(index: int) -> str:
    return PALETTE[index % len(PALETTE)]
