import numpy as np
import pytest

from sayso.core.arrays import Ragged
from sayso.models.worst_segment import SegmentGroup, combine_segment_scores, compute_segment_scores, fit_segment_weights


def make_utterances(rng, utterance_count=4000, segment_count=4, error_shift=3.0):
    """Return standard normal segment features and outcomes.

    In every second utterance, the first feature of one segment is lowered by `error_shift`, which is its true weight.
    """
    features, outcomes = rng.standard_normal((utterance_count, segment_count, 2)), np.arange(utterance_count) % 2
    features[np.arange(utterance_count), rng.integers(segment_count, size=utterance_count), 0] -= error_shift * outcomes
    return features, outcomes


def fit_weights(features, outcomes, signs=(1, 1), mislabel_probability=1e-4):
    group = SegmentGroup(Ragged.from_arrays(list(features)), np.array(signs), np.array([0.5 * signs[0], 0, 0]))
    return fit_segment_weights([group], outcomes, np.full(len(outcomes), mislabel_probability))[0]


def test_combined_score_matches_worked_example():
    scores = compute_segment_scores(np.array([[[1.0], [0.0]]]), np.array([np.log(3), 0]))
    assert combine_segment_scores(scores) == pytest.approx(-np.log(1 / 3 + 1))


def test_fit_recovers_true_weights_without_segment_labels():
    np.testing.assert_allclose(
        fit_weights(*make_utterances(np.random.default_rng(0))), [3, 0, 4.5 + np.log(4)], atol=0.35
    )


def test_mislabel_probability_prevents_weight_shrinkage_from_label_noise():
    features, outcomes = make_utterances(np.random.default_rng(0))
    features[: len(features) // 10 : 2, 0, 0] -= 4
    assert (
        fit_weights(features, outcomes)[0] < 1.8
        and fit_weights(features, outcomes, mislabel_probability=0.1 * (outcomes == 0) + 1e-4)[0] > 2.6
    )


def test_fit_respects_weight_sign_constraints():
    features, outcomes = make_utterances(np.random.default_rng(0))
    assert fit_weights(features, outcomes, signs=(-1, 1))[0] == pytest.approx(0, abs=1e-6)
