"""The speakers of a trial list, inferred from names and same-speaker trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Ints
from sayso.io.trials import TRIAL_TYPES, Trials


@dataclass(frozen=True)
class TrialSpeakers:
    """The zero-based speaker id of each model and test utterance. Enrolled speakers have the lowest ids."""

    model_speaker_ids: Ints
    test_speaker_ids: Ints

    @classmethod
    def from_trials(cls, trials: Trials, model_speakers: Sequence[str], test_speakers: Sequence[str]) -> TrialSpeakers:
        """Merge the models and tests that have the same speaker name or a same-speaker trial in `trials`.

        `model_speakers` and `test_speakers` have one name per model and test. If a speaker is unknown, pass the model
        or test id.
        """
        is_same_speaker = trials.target if trials.target is not None else np.zeros(len(trials.model), bool)
        if trials.trial_type is not None:
            is_same_speaker = is_same_speaker | (trials.trial_type == TRIAL_TYPES.index("TW"))
        model_nodes = encode_labels(model_speakers)[1]
        test_nodes = encode_labels(test_speakers)[1] + len(model_speakers)
        roots = _find_connected_components(
            len(model_speakers) + len(test_speakers),
            model_nodes[trials.model[is_same_speaker]],
            test_nodes[trials.test[is_same_speaker]],
        )
        speaker_ids = np.unique(roots[np.r_[model_nodes, test_nodes]], return_inverse=True)[1]
        return cls(speaker_ids[: len(model_speakers)], speaker_ids[len(model_speakers) :])

    @property
    def enrolled_speaker_count(self) -> int:
        return int(self.model_speaker_ids.max()) + 1


def encode_labels(values: Sequence[str]) -> tuple[list[str], Ints]:
    """Return the sorted distinct `values`, and the index of each value in that list."""
    names = sorted(set(values))
    index_by_name = {name: index for index, name in enumerate(names)}
    return names, np.array([index_by_name[value] for value in values])


def _find_connected_components(node_count: int, sources: Ints, targets: Ints) -> Ints:
    """Return the lowest node in each node's connected component. Edge i joins `sources[i]` and `targets[i]`."""
    roots = np.arange(node_count)
    while len(sources):
        np.minimum.at(roots, np.maximum(sources, targets), np.minimum(sources, targets))
        while (roots[roots] != roots).any():
            roots = roots[roots]
        is_disconnected = roots[sources] != roots[targets]
        sources, targets = roots[sources[is_disconnected]], roots[targets[is_disconnected]]
    return roots
