"""Channel mismatch detection: audio unlike the training data gets a threshold margin, or is rejected as unusable."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Arrays, Bools, Floats, add_key_prefix, select_by_prefix
from sayso.decision.margin import MarginModel
from sayso.features.frontend import Fbank
from sayso.features.novelty import NoveltyModel, compute_channel_profiles, compute_novelty_measures
from sayso.features.spectral import extract_static_features

PROFILE_FRONT_END = Fbank(filters=32)
SHORT_DURATION_FRACTION = 0.5  # fraction of the 5th percentile of the dev test durations
SHORT_DURATION_SLOPE = 1 / 6  # in units of Thresholds.score_scale
NOVELTY_TOLERANCE = 0.5  # log novelty allowed above the maximum of the simulated channels


@dataclass(frozen=True, eq=False)
class ChannelMismatchDetector:
    novelty: NoveltyModel
    limits: Floats  # (2,) maximum novelty of the spectrum and of the noise floor
    # (2,) short-duration limit in seconds, and the margin per unit of log duration below it
    short_duration_parameters: Floats
    margin_model: MarginModel | None = None

    @classmethod
    def fit(
        cls, novelty: NoveltyModel, simulated_profiles: Floats, test_seconds: Floats, score_scale: float
    ) -> ChannelMismatchDetector:
        """Return a detector fitted to the profiles of channel-augmented recordings and the test durations."""
        limits = compute_novelty_measures(novelty.whiten_profiles(simulated_profiles))[:, :2].max(axis=0) + np.float32(
            NOVELTY_TOLERANCE
        )
        return cls(
            novelty,
            limits,
            np.array(
                [SHORT_DURATION_FRACTION * np.quantile(test_seconds, 0.05), SHORT_DURATION_SLOPE * score_scale],
                np.float32,
            ),
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> ChannelMismatchDetector:
        novelty_arrays, margin_arrays = select_by_prefix(arrays, "novelty/"), select_by_prefix(arrays, "margin/")
        short_duration_parameters = arrays.get("brevity", np.zeros(2, np.float32))
        return cls(
            NoveltyModel.from_arrays(novelty_arrays),
            arrays["limits"],
            short_duration_parameters,
            MarginModel.from_arrays(margin_arrays) if margin_arrays else None,
        )

    def to_arrays(self) -> Arrays:
        margin_arrays = add_key_prefix("margin/", self.margin_model.to_arrays()) if self.margin_model else {}
        return {
            **add_key_prefix("novelty/", self.novelty.to_arrays()),
            "limits": self.limits,
            "brevity": self.short_duration_parameters,
            **margin_arrays,
        }

    def is_within_limits(self, profiles: Floats) -> Bools:
        """Return whether the spectrum and noise floor novelty of each profile are within `limits`."""
        return np.asarray(
            (compute_novelty_measures(self.novelty.whiten_profiles(profiles))[:, :2] <= self.limits).all(axis=1)
        )

    def compute_trial_measures(self, model_profiles: Floats, test_profiles: Floats) -> Floats:
        """Return the (trials, measures) minimum of the model's and the test's novelty measures.

        A channel raises impostor scores only as far as both sides have it. The dynamic range is included with both
        signs, because low and high values are equally atypical.
        """
        model_measures, test_measures = (
            compute_novelty_measures(self.novelty.whiten_profiles(profiles))
            for profiles in (model_profiles, test_profiles)
        )
        return np.column_stack(
            [np.minimum(model_measures, test_measures), np.minimum(-model_measures[:, -1], -test_measures[:, -1])]
        )

    def is_short_duration(self, seconds: float) -> bool:
        return bool(seconds < self.short_duration_parameters[0])

    def compute_margins(self, model_profiles: Floats, test_profiles: Floats, test_seconds: Floats) -> Floats:
        """Return the margin by which each trial's score must exceed the threshold.

        Tests much shorter than those of dev get an extra margin, because the same phones from another speaker then
        score as a target.
        """
        duration_margins = self.short_duration_parameters[1] * np.log(
            np.maximum(self.short_duration_parameters[0] / test_seconds, 1)
        )
        return (
            duration_margins + self.margin_model(self.compute_trial_measures(model_profiles, test_profiles))
            if self.margin_model
            else duration_margins
        )


def extract_channel_profiles(recordings: Sequence[Floats], sample_rate: int) -> Floats:
    """Return the channel profile of each recording, using PROFILE_FRONT_END so that it is system-independent."""
    return compute_channel_profiles(
        extract_static_features(recordings, sample_rate, {"bands": PROFILE_FRONT_END})["bands"]
    )
