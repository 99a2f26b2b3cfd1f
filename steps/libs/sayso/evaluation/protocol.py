"""Trial list metadata for evaluation: speaker identities and breakdown groups."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sayso.core.arrays import Bools, Ints
from sayso.io.trials import Trials
from sayso.io.trials.speakers import TrialSpeakers, encode_labels

UNKNOWN_LABEL = "unknown"
MAX_GROUPS = 100
MAX_CATEGORICAL_VALUES = 12  # a numeric label with more distinct values, such as utt2snr, is continuous


@dataclass(frozen=True)
class BreakdownFactor:
    """A partition of the trials into named groups."""

    group_names: list[str]
    group_indices: Ints  # indices into group_names

    @classmethod
    def from_labels(cls, labels: Sequence[str], label_indices: Ints) -> BreakdownFactor:
        """Return a factor from per-model or per-test `labels`. `label_indices` is each trial's model or test index."""
        names, codes = _bin_into_quartiles(labels) or encode_labels(labels)
        return cls(names, codes.astype(np.min_scalar_type(len(names)))[label_indices])

    def cross_factor(self, other: BreakdownFactor) -> BreakdownFactor:
        """Return the Cartesian product of this factor and `other`."""
        names = [f"{first}, {second}" for first in self.group_names for second in other.group_names]
        return BreakdownFactor(
            names,
            self.group_indices.astype(np.min_scalar_type(len(names))) * len(other.group_names) + other.group_indices,
        )


@dataclass(frozen=True)
class EvaluationProtocol:
    """A labeled trial list with the metadata needed to evaluate any system's scores."""

    trials: Trials
    is_target: Bools  # (trials,)
    speakers: TrialSpeakers
    factors: dict[str, BreakdownFactor] = field(default_factory=dict)
    model_phrases: list[str] | None = None  # one per model

    def select_trials(self, mask: Bools) -> EvaluationProtocol:
        """Return the trials in `mask`, without factors. Model, test and speaker indices are unchanged."""
        all_trials, is_target = self.trials, self.is_target[mask]
        trial_types = None if all_trials.trial_type is None else all_trials.trial_type[mask]
        trials = Trials(
            all_trials.models, all_trials.tests, all_trials.model[mask], all_trials.test[mask], is_target, trial_types
        )
        return replace(self, trials=trials, is_target=is_target, factors={})

    @property
    def target_speaker_count(self) -> int:
        return len(np.unique(self.speakers.model_speaker_ids[self.trials.model[self.is_target]]))


def _bin_into_quartiles(labels: Sequence[str]) -> tuple[list[str], Ints] | None:
    """Return the quartile names and each label's bin index, or None if `labels` are not continuous numbers."""
    if len(set(labels)) <= MAX_CATEGORICAL_VALUES:
        return None
    try:
        numbers = np.array([np.nan if label == UNKNOWN_LABEL else float(label) for label in labels])
    except ValueError:
        return None
    is_known = np.isfinite(numbers)
    edges = np.unique(np.quantile(numbers[is_known], np.linspace(0, 1, 5)))
    names = [f"{low:.4g} to {high:.4g}" for low, high in itertools.pairwise(edges)]
    codes = np.where(is_known, edges[1:-1].searchsorted(numbers, "right"), len(names))
    return names if is_known.all() else [*names, UNKNOWN_LABEL], codes
