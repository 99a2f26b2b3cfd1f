"""Labels of development trials: trial type, model speaker and test speaker."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Bools, Ints
from sayso.core.errors import SaysoError
from sayso.io.trials import TRIAL_TYPES, Trials
from sayso.io.trials.speakers import TrialSpeakers

TC, TW, IC, IW = (TRIAL_TYPES.index(trial_type) for trial_type in ("TC", "TW", "IC", "IW"))
UNKNOWN_ID = -1


@dataclass(frozen=True)
class TrialLabels:
    trial_types: Ints  # (trials,) index into TRIAL_TYPES; a non-target of unknown type is IC
    model_speaker_ids: Ints  # (trials,) zero-based
    test_speaker_ids: Ints  # (trials,) same numbering; UNKNOWN_ID if no trial links the test to a model
    is_augmented: Bools | None = None  # (trials,) true for trials augmented with a simulated channel

    @classmethod
    def from_trials(
        cls, trials: Trials, speakers: Sequence[str] | None = None, phrases: Sequence[str] | None = None
    ) -> TrialLabels:
        """Return labels for `trials`. `speakers` and `phrases` have one entry per element of `trials.models`.

        Models with a same-speaker test in common are one speaker. If the list has no trial types, they are inferred by
        assigning each test the phrase of its target model.
        """
        if trials.target is None:
            raise SaysoError(
                "The development trials have no labels. Add 'target' or 'nontarget' to each line of the file."
            )
        is_target = trials.target
        trial_speakers = TrialSpeakers.from_trials(
            trials, trials.models if speakers is None else speakers, trials.tests
        )
        model_speaker_ids = trial_speakers.model_speaker_ids.astype(np.int32)[trials.model]
        test_speaker_ids = np.where(
            trial_speakers.test_speaker_ids < trial_speakers.enrolled_speaker_count,
            trial_speakers.test_speaker_ids,
            UNKNOWN_ID,
        ).astype(np.int32)[trials.test]
        if trials.trial_type is not None:
            # A text-independent list may label TW trials as targets: the label overrides the trial type.
            trial_types = np.where(trials.trial_type == TC, IC, trials.trial_type)
        elif phrases is not None:
            model_phrase_ids = np.unique(phrases, return_inverse=True)[1].astype(np.int32)[trials.model]
            phrase_id_by_test = np.full(len(trials.tests), UNKNOWN_ID, np.int32)
            phrase_id_by_test[trials.test[is_target]] = model_phrase_ids[is_target]
            test_phrase_ids = phrase_id_by_test[trials.test]
            is_wrong_phrase = (test_phrase_ids != UNKNOWN_ID) & (test_phrase_ids != model_phrase_ids)
            trial_types = np.where(is_wrong_phrase, np.where(test_speaker_ids == model_speaker_ids, TW, IW), IC)
        else:
            trial_types = np.full(len(is_target), IC)
        return cls(np.where(is_target, TC, trial_types).astype(np.int8), model_speaker_ids, test_speaker_ids)

    def __len__(self) -> int:
        return len(self.trial_types)

    @property
    def is_target(self) -> Bools:
        return self.trial_types == TC

    def take(self, rows: Ints | Bools | slice) -> TrialLabels:
        is_augmented = None if self.is_augmented is None else self.is_augmented[rows]
        return TrialLabels(
            self.trial_types[rows], self.model_speaker_ids[rows], self.test_speaker_ids[rows], is_augmented
        )

    def sample_indices(self, max_count: int, seed: int = 0) -> Ints:
        """Return at most `max_count` sorted random trial indices. Targets are rare, so half are reserved for them."""
        if len(self) <= max_count:
            return np.arange(len(self))
        rng = np.random.default_rng(seed)
        targets, nontargets = np.flatnonzero(self.is_target), np.flatnonzero(~self.is_target)
        target_count = min(len(targets), max(max_count // 2, max_count - len(nontargets)))
        samples = (
            rng.choice(targets, target_count, replace=False),
            rng.choice(nontargets, max_count - target_count, replace=False),
        )
        return np.sort(np.concatenate(samples))
