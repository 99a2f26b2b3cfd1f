"""Sampling of a size-limited trial list without enumerating all model-test pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Ints
from sayso.io.trials import TRIAL_TYPES

# Maximum fraction of the trial limit per type. IC, the most important and most numerous type, fills the remainder.
MAX_TYPE_FRACTIONS = {"TC": 0.5, "TW": 0.1, "IW": 0.1, "IC": 1.0}


@dataclass(frozen=True)
class TrialSideCodes:
    """Attributes of the models or of the tests, as integer codes that are common to both sides."""

    speaker: Ints
    phrase: Ints
    gender: Ints  # 0, 1 or 2
    speaker_phrase: Ints
    sessions: Ints  # (n, recordings): each recording's session, unique across speakers


def sample_trials(
    models: TrialSideCodes, tests: TrialSideCodes, trial_types: Sequence[str], max_trials: int, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """Return the model, test and type indices of at most `max_trials` trials, sorted by model and then test.

    No trial has the same session on both sides.
    """
    encoded_trials, remaining_count = [], max_trials
    for trial_type, max_fraction in MAX_TYPE_FRACTIONS.items():
        if trial_type not in trial_types:
            continue
        model_indices, test_indices = _sample_pairs(
            *_make_pairing_keys(models, tests, trial_type), min(remaining_count, int(max_fraction * max_trials)), rng
        )
        if trial_type != "IC":
            mask = (models.sessions[model_indices] != tests.sessions[test_indices]).all(axis=1)
            if trial_type == "IW":
                mask &= models.phrase[model_indices] != tests.phrase[test_indices]
            model_indices, test_indices = model_indices[mask], test_indices[mask]
        encoded_trials.append(
            (model_indices * len(tests.speaker) + test_indices) * len(TRIAL_TYPES) + TRIAL_TYPES.index(trial_type)
        )
        remaining_count -= len(model_indices)
    pair_indices, type_indices = np.divmod(np.sort(np.concatenate(encoded_trials)), len(TRIAL_TYPES))
    model_indices, test_indices = np.divmod(pair_indices, len(tests.speaker))
    return model_indices, test_indices, type_indices


def _make_pairing_keys(models: TrialSideCodes, tests: TrialSideCodes, trial_type: str) -> tuple[Ints, Ints]:
    """Return model keys and test keys. A `trial_type` pair has equal high 32 bits and different low 32 bits."""

    def make_side_keys(side: TrialSideCodes) -> Ints:
        equal_codes, differing_codes = {
            "TC": (side.speaker_phrase, int(side is tests)),
            "TW": (side.speaker, side.phrase),
            "IC": (side.phrase * 3 + side.gender, side.speaker),
            "IW": (side.gender, side.speaker),
        }[trial_type]
        return equal_codes.astype(np.int64) * 2**32 + np.asarray(differing_codes)

    return make_side_keys(models), make_side_keys(tests)


def _sample_pairs(model_keys: Ints, test_keys: Ints, max_pairs: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the model and test indices of at most `max_pairs` valid pairs, spread evenly over the models."""
    test_order = np.argsort(test_keys, kind="stable")
    # In the sorted test keys, a model's candidates are one contiguous range minus one excluded subrange.
    high_bits = model_keys - model_keys % 2**32
    range_start, excluded_start, excluded_end, range_end = np.searchsorted(
        test_keys[test_order], [high_bits, model_keys, model_keys + 1, high_bits + 2**32]
    )
    candidate_counts = (range_end - range_start) - (excluded_end - excluded_start)
    pair_count = int(candidate_counts.sum())
    if pair_count <= max_pairs:
        sampled_indices = np.arange(pair_count)
    else:  # stratified sampling: one index from each of max_pairs equal intervals, so none repeats
        edges = np.linspace(0, pair_count, max_pairs + 1).astype(np.int64)
        sampled_indices = rng.integers(edges[:-1], edges[1:])
    cumulative_counts = np.cumsum(candidate_counts)
    model_indices = np.repeat(
        np.arange(len(model_keys)), np.diff(np.searchsorted(sampled_indices, cumulative_counts), prepend=0)
    )
    sampled_indices += (range_start - (cumulative_counts - candidate_counts))[model_indices]
    excluded_counts = excluded_end - excluded_start
    sampled_indices += (sampled_indices >= excluded_start[model_indices]) * excluded_counts[model_indices]
    return model_indices, test_order[sampled_indices]
