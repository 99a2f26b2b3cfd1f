"""Assignment of tests to scoring shards. It affects only speed: scores are independent of the sharding."""

from collections.abc import Sequence

import numpy as np

from sayso.core.arrays import Ints, Ragged, TrialIndices

SHARD_FRAME_LIMITS = (20_000, 250_000)  # large shards load each model less often; a small set still has several
TARGET_SHARD_COUNT = 6  # subject to SHARD_FRAME_LIMITS
MAX_SHARD_ELEMENTS = 20_000_000  # trials times columns
LABEL_PROPAGATION_STEPS = 3  # model-test-model steps for finding connected components of the trial list


def assign_test_shards(
    trial_indices: TrialIndices, phrases: Sequence[str], frame_counts: Ints, column_count: int
) -> Ints:
    """Return each test's shard number, starting at 1, or 0 for a test without frames.

    `phrases` has one entry per model. Every test must occur in `trial_indices`.
    """
    order = _sort_tests_by_model_locality(
        trial_indices, np.unique(np.array(phrases, object), return_inverse=True)[1], len(frame_counts)
    )
    trial_counts = np.bincount(trial_indices.test_indices, minlength=len(frame_counts))
    frames_per_shard = np.clip(frame_counts.sum() / TARGET_SHARD_COUNT, *SHARD_FRAME_LIMITS)
    load = np.maximum(frame_counts / frames_per_shard, trial_counts * column_count / MAX_SHARD_ELEMENTS)[order]
    shards = np.empty(len(frame_counts), np.intp)
    shards[order] = 1 + (np.cumsum(load) - load + 1e-9).astype(np.intp)
    return shards * (frame_counts > 0)


def _sort_tests_by_model_locality(trial_indices: TrialIndices, phrase_ids: Ints, test_count: int) -> Ints:
    """Return a permutation of the tests in which adjacent tests share models, so that a shard loads few models."""
    model_count = len(phrase_ids)
    model_components = np.arange(model_count)  # connected models, such as one gender's, converge to one label
    for _ in range(LABEL_PROPAGATION_STEPS):
        test_components = np.full(test_count, model_count)
        np.minimum.at(test_components, trial_indices.test_indices, model_components[trial_indices.model_indices])
        np.minimum.at(model_components, trial_indices.model_indices, test_components[trial_indices.test_indices])
    models_by_rank = np.lexsort((phrase_ids, model_components))
    ranks = (
        np.sort(
            trial_indices.test_indices.astype(np.int64) * model_count
            + np.argsort(models_by_rank)[trial_indices.model_indices]
        )
        % model_count
    )
    models_by_test = Ragged(models_by_rank[ranks], np.bincount(trial_indices.test_indices, minlength=test_count))
    first_model, middle_model, last_model = (
        models_by_test.data[models_by_test.start_offsets + step]
        for step in (0, models_by_test.lengths // 2, models_by_test.lengths - 1)
    )
    # The model of another phrase often belongs to the test's speaker.
    other_phrase_model = np.where(phrase_ids[first_model] != phrase_ids[middle_model], first_model, last_model)
    return np.lexsort((other_phrase_model, phrase_ids[middle_model], model_components[middle_model]))
