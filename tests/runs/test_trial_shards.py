from itertools import product

import numpy as np

from sayso.core.arrays import TrialIndices
from sayso.recipe import trial_shards


def test_shards_load_few_models_for_shuffled_indices(monkeypatch):
    """Pair each test with impostors of its gender and phrase, and with its speaker's model of every phrase."""
    monkeypatch.setattr(trial_shards, "SHARD_FRAME_LIMITS", (6000, 6000))
    rng, speaker_count, phrase_count = np.random.default_rng(0), 80, 4
    models = rng.permutation(speaker_count * phrase_count).reshape(speaker_count, phrase_count)
    test_labels = rng.permutation(
        [pair for pair in product(range(speaker_count), range(phrase_count)) for _ in range(6)]
    )
    trials = [
        (model, test)
        for test, (speaker, phrase) in enumerate(test_labels)
        for model in {*models[speaker], *rng.choice(models[speaker % 2 :: 2, phrase], 15)}
    ]
    trial_indices, frame_counts = TrialIndices(*np.array(trials).T), np.full(len(test_labels), 100)
    shards = trial_shards.assign_test_shards(
        trial_indices, [str(index % phrase_count) for index in models.argsort(None)], frame_counts, 1
    )
    assert np.bincount(shards).tolist() == [0] + [60] * 32
    loaded_model_counts = [
        len(set(trial_indices.model_indices[shards[trial_indices.test_indices] == shard])) for shard in range(1, 33)
    ]
    assert (
        max(loaded_model_counts) <= 40 + 10 * 3
    )  # one gender's models of one phrase, and the other phrases of ten speakers


def test_assign_test_shards_skips_test_without_frames():
    shards = trial_shards.assign_test_shards(TrialIndices.from_counts(2, 3), ["a", "b"], np.array([50, 0, 70]), 1)
    assert shards.tolist() == [1, 0, 1]
