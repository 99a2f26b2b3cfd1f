"""The threshold margin that keeps the false-accept rate on mismatched audio at its dev level."""

from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Arrays, Bools, Floats
from sayso.decision.thresholds import DEFAULT_FALSE_ACCEPT_RATE

CLEAN_QUANTILE = 0.97  # fraction of unaugmented trials to which a measure assigns no margin
MARGIN_STEP_COUNT = 3


@dataclass(frozen=True, eq=False)
class MarginModel:
    """One piecewise linear function per novelty measure, extrapolated linearly. The margin is their maximum."""

    levels: Floats  # (measures, MARGIN_STEP_COUNT + 1), increasing
    margins: Floats  # same shape; starts at zero and is non-decreasing

    @classmethod
    def fit(cls, measures: Floats, scores: Floats, is_clean: Bools, threshold: float) -> MarginModel:
        """Return a model fitted to impostor trials. `is_clean` is false for those on simulated channels."""
        levels, margins = np.zeros((2, measures.shape[1], MARGIN_STEP_COUNT + 1), np.float32)
        for index, measure in enumerate(measures.T):
            levels[index] = clean_level = np.quantile(measure[is_clean] if is_clean.any() else measure, CLEAN_QUANTILE)
            novel_trials = np.flatnonzero(measure > clean_level)
            novel_trials = novel_trials[measure[novel_trials].argsort()]
            for step, trials in enumerate(
                np.array_split(novel_trials, MARGIN_STEP_COUNT) if len(novel_trials) >= MARGIN_STEP_COUNT else (), 1
            ):
                levels[index, step] = np.median(measure[trials])
                margins[index, step] = np.quantile(scores[trials], 1 - DEFAULT_FALSE_ACCEPT_RATE) - threshold
        return cls(levels, np.maximum.accumulate(margins, axis=1))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> MarginModel:
        return cls(arrays["levels"], arrays["margins"])

    def to_arrays(self) -> Arrays:
        return {"levels": self.levels, "margins": self.margins}

    def __call__(self, measures: Floats) -> Floats:
        measure_margins = []
        for measure, levels, margins in zip(measures.T, self.levels, self.margins):
            slope = margins[-1] / max(levels[-1] - levels[0], 1e-6)
            measure_margins.append(np.interp(measure, levels, margins) + slope * np.maximum(measure - levels[-1], 0))
        return np.max(measure_margins, axis=0)
