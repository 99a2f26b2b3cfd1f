"""Fusion of a trial's raw scores into one score, according to their roles.

"voice" and "phrase" are speaker and phrase scores, "likeness" measures both, "class" is the score of one acoustic
class, "quality" describes the recordings, and "group" (an integer, such as the model's gender) selects a fuser. "words"
is a log-likelihood ratio against word errors, which sets an upper bound on a calibrated score.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ints, add_key_prefix, select_by_prefix
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import keyed_field
from sayso.fusion import fusers
from sayso.fusion.channel_ratio import compute_speaker_llr_bounds, fit_channel_robust_llr
from sayso.fusion.fusers import DEFAULT_L2_PENALTY, FuserConfig, FusionExamples
from sayso.fusion.labels import TW, TrialLabels
from sayso.fusion.speaker_and_phrase import (
    apply_speaker_and_phrase_fuser,
    compute_speaker_and_phrase_llrs,
    fit_speaker_and_phrase_fuser,
)
from sayso.models.logistic import compute_soft_and

FUSER_FIT_FUNCTIONS: dict[str, Callable[[FusionExamples, FuserConfig], Arrays]] = {
    "voice_and_phrase": fit_speaker_and_phrase_fuser,
    "mean": fusers.fit_mean,
    "logistic": fusers.fit_logistic,
    "linear_svm": fusers.fit_linear_svm,
    "gaussian_svm": fusers.fit_gaussian_svm,
    "linear_mlp": fusers.fit_linear_mlp,
    "mlp": fusers.fit_mlp,
}
CALIBRATED_FUSERS = ("voice_and_phrase", "logistic")  # the fusers whose output is a log-likelihood ratio
CRITERIA = ("eer", "min_dcf", "cllr")
CHANNEL_KEY_PREFIX = "channel."  # key prefix of the channel-robust LLR's arrays in the pooled fuser
WORD_BOUND_SLOPES = (0.02, 8.0)  # below and above zero; chosen so that the fuser's ranking is preserved on each side
POOLED_GROUP = -1  # group id of the fuser that is trained on all groups


@dataclass(frozen=True)
class FusionSettings:
    """Settings of the `fusion:` block. Cross-validation selects among the values of each list-valued setting."""

    fusers: tuple[str, ...] = ("voice_and_phrase",)
    penalties: tuple[float, ...] = (DEFAULT_L2_PENALTY,)  # L2, relative to a loss weight of 1 per target trial
    widths: tuple[float, ...] = (1.0,)  # Gaussian kernel sigma, in units of the RMS distance between trials
    hidden_units: tuple[int, ...] = (16,)
    criterion: str = "eer"
    folds: int = 5
    target_prior: float = 0.1  # calibration operating point; the default costs correspond to 0.092
    # voice_and_phrase: each LLR may also use the scores of the other
    use_shared_scores: bool = keyed_field("share_columns", True)
    quality_slopes: bool = False  # voice_and_phrase: quality measures scale the scores as well as shifting them
    channel_aware: bool = False  # also train a calibrated fuser on channel-augmented dev trials
    min_group_speakers: int = 10  # a group with fewer development speakers uses the pooled fuser
    max_trials: int = 150_000  # limit for fitting; all trials are scored
    heldout: bool = False  # train on held-out training speakers even if a dev set exists
    seed: int = 0

    def __post_init__(self) -> None:
        for name in self.fusers:
            if name not in FUSER_FIT_FUNCTIONS:
                raise SaysoError(
                    f"fusion.fusers: '{name}' is not a fuser. Valid values: {', '.join(FUSER_FIT_FUNCTIONS)}."
                )
        if not self.fusers:
            raise SaysoError(f"fusion.fusers must not be empty. Valid values: {', '.join(FUSER_FIT_FUNCTIONS)}.")
        if self.criterion not in CRITERIA:
            raise SaysoError(f"fusion.criterion must be one of {', '.join(CRITERIA)}, got '{self.criterion}'.")
        for name in ("penalties", "widths", "hidden_units"):
            if not getattr(self, name) or not all(0 < value < np.inf for value in getattr(self, name)):
                raise SaysoError(
                    f"fusion.{name} must be one or more finite numbers > 0, got {list(getattr(self, name))}."
                )
        for name, minimum in (("folds", 2), ("max_trials", 100), ("min_group_speakers", 2), ("seed", 0)):
            if getattr(self, name) < minimum:
                raise SaysoError(f"fusion.{name} must be >= {minimum}, got {getattr(self, name)}.")
        if not 0 < self.target_prior < 1:
            raise SaysoError(f"fusion.target_prior must be > 0 and < 1, got {self.target_prior:g}.")

    def list_fuser_configs(self) -> list[FuserConfig]:
        """Return one FuserConfig per combination of the hyperparameter values that each fuser uses."""
        return [
            FuserConfig(
                fuser, penalty, width, units, self.target_prior, self.use_shared_scores, self.quality_slopes, self.seed
            )
            for fuser in self.fusers
            for penalty, width, units in product(
                self.penalties[: 1 if fuser == "mean" else None],
                self.widths[: None if fuser == "gaussian_svm" else 1],
                self.hidden_units[: None if fuser == "mlp" else 1],
            )
        ]


class Fusion:
    """One trained fuser per group with enough speakers, and a pooled fuser for the other groups."""

    def __init__(self, fuser: str, roles: Sequence[str], parameters_by_group: dict[int, Arrays]) -> None:
        self.fuser_name, self.roles, self.parameters_by_group = fuser, tuple(roles), parameters_by_group
        self._input_indices, self._group_index = _split_roles(roles)

    @classmethod
    def fit(
        cls,
        config: FuserConfig,
        roles: Sequence[str],
        raw_scores: Floats,
        labels: TrialLabels,
        min_group_speakers: int = 10,
    ) -> Fusion:
        """Fit the pooled fuser and one fuser per group that has `min_group_speakers` speakers with target trials.

        Augmented trials are used only to fit the channel-robust LLR bounds.
        """
        if labels.is_augmented is not None:
            original_labels = replace(labels.take(~labels.is_augmented), is_augmented=None)
            fusion = cls.fit(config, roles, raw_scores[~labels.is_augmented], original_labels, min_group_speakers)
            return fusion._add_channel_robust_llr(np.asarray(raw_scores, np.float32), labels, config.target_prior)
        input_indices, group_column = _split_roles(roles)
        examples = FusionExamples(
            np.asarray(raw_scores, np.float32).take(input_indices, axis=1), np.array(roles)[input_indices], labels
        )
        if labels.is_target.all() or not labels.is_target.any():
            raise SaysoError(
                f"Fusion requires both target and non-target trials, got {labels.is_target.sum()} target and "
                f"{(~labels.is_target).sum()} non-target. Add development speakers with trials of both types."
            )
        examples_by_group = {POOLED_GROUP: examples}
        if group_column is not None:
            for group in np.unique(raw_scores[:, group_column]):
                group_examples = examples.take(raw_scores[:, group_column] == group)
                speakers = np.unique(group_examples.labels.model_speaker_ids[group_examples.labels.is_target])
                covers_all_trials = len(group_examples.labels) == len(labels)
                if (
                    len(speakers) >= min_group_speakers
                    and not group_examples.labels.is_target.all()
                    and not covers_all_trials
                ):
                    examples_by_group[int(group)] = group_examples
        parameters_by_group = {
            group: _cast_to_stored_dtypes(FUSER_FIT_FUNCTIONS[config.fuser](group_examples, config))
            for group, group_examples in examples_by_group.items()
        }
        return cls(config.fuser, roles, parameters_by_group)

    @property
    def is_calibrated(self) -> bool:
        return self.fuser_name in CALIBRATED_FUSERS

    @property
    def is_channel_aware(self) -> bool:
        return f"{CHANNEL_KEY_PREFIX}weights" in self.parameters_by_group[POOLED_GROUP]

    def fuse_scores(self, raw_scores: Floats) -> Floats:
        """Return the fused scores (trials,) for `raw_scores` (trials, scores)."""
        lower_bounds, upper_bounds = self._compute_speaker_bounds(raw_scores)
        scores = np.empty(len(raw_scores))
        for rows, parameters, inputs in self._iterate_groups(raw_scores):
            if self.fuser_name == "voice_and_phrase":
                scores[rows] = apply_speaker_and_phrase_fuser(parameters, inputs, lower_bounds[rows])
            else:  # no lower bound: applied to a single sum, it would also raise wrong-phrase scores
                scores[rows] = fusers.apply_fuser(parameters, inputs)
        return np.minimum(self._apply_upper_bounds(upper_bounds, scores), self._compute_word_bound(raw_scores))

    def compute_llr_terms(self, raw_scores: Floats) -> dict[str, Floats]:
        """Return the "voice" and "phrase" log-likelihood ratios of each trial, omitting those that the fuser lacks."""
        if self.fuser_name != "voice_and_phrase":
            return {}
        llrs = np.empty((len(self.parameters_by_group[POOLED_GROUP]["ratios"]), len(raw_scores)))
        for rows, parameters, inputs in self._iterate_groups(raw_scores):
            llrs[:, rows] = compute_speaker_and_phrase_llrs(parameters, inputs)
        lower_bounds, upper_bounds = self._compute_speaker_bounds(raw_scores)
        llrs[0] = self._apply_upper_bounds(upper_bounds, np.maximum(llrs[0], lower_bounds))
        return dict(zip(["voice", "phrase"], llrs))

    def to_arrays(self) -> Arrays:
        return {
            f"{self.fuser_name}/{group}/{name}": array
            for group, parameters in self.parameters_by_group.items()
            for name, array in parameters.items()
        }

    @classmethod
    def from_arrays(cls, roles: Sequence[str], arrays: Arrays) -> Fusion:
        """Restore a fusion from `arrays`. The keys contain the fuser name, because cross-validation may select it."""
        parameters_by_group: dict[int, Arrays] = {}
        for key, array in arrays.items():
            fuser, group, name = key.split("/")
            parameters_by_group.setdefault(int(group), {})[name] = array
        return cls(fuser, roles, parameters_by_group)

    def _compute_word_bound(self, raw_scores: Floats) -> Floats | float:
        """Return an upper bound on each fused score, which is negative if a word is wrong.

        It is fixed rather than fitted, because development sets contain no word errors.
        """
        if "words" not in self.roles or not self.is_calibrated:
            return np.inf
        word_llrs = raw_scores[:, self.roles.index("words")]
        return word_llrs * np.where(word_llrs < 0, *WORD_BOUND_SLOPES)

    def _add_channel_robust_llr(self, raw_scores: Floats, labels: TrialLabels, prior: float) -> Fusion:
        assert labels.is_augmented is not None
        mask = labels.trial_types != TW
        raw_scores, is_target, is_augmented = raw_scores[mask], labels.is_target[mask], labels.is_augmented[mask]
        if not self.is_calibrated or len(np.unique(2 * is_target + is_augmented)) < 4:
            return self
        speaker_llrs = (
            self.compute_llr_terms(raw_scores)["voice"]
            if self.fuser_name == "voice_and_phrase"
            else self.fuse_scores(raw_scores)
        )
        channel_parameters = fit_channel_robust_llr(
            raw_scores, np.array(self.roles), is_target, is_augmented, speaker_llrs, prior
        )
        pooled_parameters = self.parameters_by_group[POOLED_GROUP] | add_key_prefix(
            CHANNEL_KEY_PREFIX, _cast_to_stored_dtypes(channel_parameters)
        )
        return Fusion(self.fuser_name, self.roles, self.parameters_by_group | {POOLED_GROUP: pooled_parameters})

    def _compute_speaker_bounds(self, raw_scores: Floats) -> tuple[Floats, Floats]:
        if not self.is_channel_aware:
            return np.full(len(raw_scores), -np.inf), np.full(len(raw_scores), np.inf)
        channel_parameters = select_by_prefix(self.parameters_by_group[POOLED_GROUP], CHANNEL_KEY_PREFIX)
        return compute_speaker_llr_bounds(channel_parameters, np.asarray(raw_scores, np.float32), np.array(self.roles))

    def _apply_upper_bounds(self, upper_bounds: Floats, llrs: Floats) -> Floats:
        return compute_soft_and(np.array([llrs, upper_bounds])) if self.is_channel_aware else llrs

    def _iterate_groups(self, raw_scores: Floats) -> Iterator[tuple[Ints | slice, Arrays, Floats]]:
        inputs = np.asarray(raw_scores, np.float32)
        if self._group_index is not None:
            inputs = inputs.take(self._input_indices, axis=1)
        if len(self.parameters_by_group) == 1:
            yield slice(None), self.parameters_by_group[POOLED_GROUP], inputs
            return
        for group in np.unique(raw_scores[:, self._group_index]):
            rows = np.flatnonzero(raw_scores[:, self._group_index] == group)
            yield rows, self.parameters_by_group.get(int(group), self.parameters_by_group[POOLED_GROUP]), inputs[rows]


def _split_roles(roles: Sequence[str]) -> tuple[Ints, int | None]:
    """Return the indices of the fuser's input scores, and the index of the first "group" score or None."""
    is_group = np.array(roles) == "group"
    return np.flatnonzero(~is_group), int(is_group.argmax()) if is_group.any() else None


def _cast_to_stored_dtypes(parameters: Arrays) -> Arrays:
    """Return `parameters` as int32 or float32, so that scores are identical after saving and loading."""
    return {
        name: array.astype(np.int32 if array.dtype.kind == "i" else np.float32) for name, array in parameters.items()
    }
