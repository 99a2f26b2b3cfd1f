"""Trial lists with simulated scores and a per-speaker target score offset."""

from dataclasses import dataclass

import numpy as np

from sayso.evaluation.protocol import EvaluationProtocol
from sayso.io.trials import Trials
from sayso.io.trials.speakers import TrialSpeakers


@dataclass
class ScoredTrials:
    trials: Trials
    scores: np.ndarray
    model_speaker: np.ndarray
    test_speaker: np.ndarray

    @property
    def protocol(self):
        names = [f"s{speaker}" for speaker in self.model_speaker]
        return EvaluationProtocol(
            self.trials, self.trials.target, TrialSpeakers.from_trials(self.trials, names, self.trials.tests)
        )


def make_scored_trials(seed=0, speaker_count=12, repetition_count=5, speaker_std=0.7):
    """Return scored trials of every model against every test, with two phrases per speaker.

    `speaker_std` is the standard deviation of the per-speaker target score offset.
    """
    rng = np.random.default_rng(seed)
    model_indices, test_indices = (
        grid.ravel() for grid in np.indices((2 * speaker_count, 2 * speaker_count * repetition_count))
    )
    test_classes = test_indices // repetition_count
    trial_types = (2 * (model_indices // 2 != test_classes // 2) + (model_indices % 2 != test_classes % 2)).astype(
        np.int8
    )
    speaker_offsets = rng.normal(0, speaker_std, speaker_count)[model_indices // 2]
    scores = (
        np.array([2.0, 0.0, -1.0, -2.5])[trial_types]
        + speaker_offsets * (trial_types == 0)
        + rng.normal(size=len(trial_types))
    )
    models = [f"m{index}" for index in range(2 * speaker_count)]
    tests = [f"t{index}" for index in range(2 * speaker_count * repetition_count)]
    trials = Trials(models, tests, model_indices, test_indices, trial_types == 0, trial_types)
    return ScoredTrials(
        trials, scores.round(6), np.arange(len(models)) // 2, np.arange(len(tests)) // (2 * repetition_count)
    )
