"""Comparison of equations 8 to 12 of Mariéthoz and Bengio with per-frame, per-Gaussian reference implementations."""

from functools import cache

import numpy as np
import pytest

from sayso.core.arrays import Ragged, TrialIndices
from sayso.models.gmm import class_scores
from sayso.models.gmm.class_scores import ClassTotals, accumulate_class_totals, compute_viterbi_scores
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.gmm.map_adaptation import AdaptedGmmBatch

# Unordered and sparse, with one duplicate.
TRIALS = TrialIndices(np.array([2, 0, 1, 0, 3, 2, 2]), np.array([0, 0, 3, 1, 2, 3, 0]))


@pytest.fixture(autouse=True, params=["one block", "many blocks"])
def block_sizes(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(class_scores, "MAX_CHUNK_FRAMES", 30)
        monkeypatch.setattr(class_scores, "MAX_CACHE_BLOCK_ELEMENTS", 64)


@cache
def make_scoring_inputs(gaussian_counts):
    rng, gaussian_count = np.random.default_rng(1), sum(gaussian_counts)
    weights = np.concatenate([rng.dirichlet(np.ones(size)) for size in gaussian_counts])
    ubm = DiagGmmSet(
        weights,
        rng.normal(size=(gaussian_count, 3)),
        rng.uniform(0.5, 2, (gaussian_count, 3)),
        np.array(gaussian_counts),
    )
    speaker_means = (ubm.means + 0.7 * rng.normal(size=(4, gaussian_count, 3))).astype(np.float32)
    adapted_gmms = AdaptedGmmBatch.from_adapted_means(
        ubm, [np.c_[np.arange(gaussian_count), means].astype(np.float32) for means in speaker_means]
    )
    tests = Ragged.from_arrays(
        [1.5 * rng.normal(size=(frame_count, 3)).astype(np.float32) for frame_count in (40, 2, 25, 31)]
    )
    return ubm, speaker_means, adapted_gmms, tests, rng.integers(len(gaussian_counts), size=len(tests.data))


def compute_log_density(x, mean, variance):
    return sum(
        -0.5 * (np.log(2 * np.pi * variance_i) + (x_i - mean_i) ** 2 / variance_i)
        for x_i, mean_i, variance_i in zip(x, mean, variance)
    )


def align_synchronously(ubm, adapted_means, frames, mixtures, alpha):
    """Yield the best Gaussian n* (equation 10) of each of `frames`, and its log-likelihood ratio."""
    for x, mixture in zip(frames, mixtures):
        objectives, llrs = {}, {}
        for n in np.flatnonzero(ubm.mixture_ids == mixture):
            speaker_density, ubm_density = (
                compute_log_density(x, means[n], ubm.variances[n]) for means in (adapted_means, ubm.means)
            )
            log_weight = np.log(ubm.weights[n])
            objectives[n] = alpha * (log_weight + speaker_density) + (1 - alpha) * (log_weight + ubm_density)
            llrs[n] = speaker_density - ubm_density
        best_gaussian = max(objectives, key=objectives.get)
        yield best_gaussian, llrs[best_gaussian]


def collect_class_totals(ubm, adapted_gmms, tests, labels, alpha, classes):
    frame_counts, llr_sums = np.full((2, len(TRIALS), classes.max() + 1), np.nan)
    for trial_rows, totals in accumulate_class_totals(ubm, adapted_gmms, tests, labels, TRIALS, alpha, classes):
        frame_counts[trial_rows], llr_sums[trial_rows] = totals.frame_counts, totals.llr_sums
    return ClassTotals(frame_counts, llr_sums)


def test_viterbi_scores_match_equations_8_and_9():
    ubm, speaker_means, adapted_gmms, tests, _ = make_scoring_inputs((6,))

    def compute_best_log_density(x, means):
        densities = [compute_log_density(x, mean, variance) for mean, variance in zip(means, ubm.variances)]
        return densities[np.argmax(np.log(ubm.weights) + densities)]

    expected = [
        np.mean(
            [
                compute_best_log_density(x, speaker_means[model]) - compute_best_log_density(x, ubm.means)
                for x in tests[test]
            ]
        )
        for model, test in zip(TRIALS.model_indices, TRIALS.test_indices)
    ]
    np.testing.assert_allclose(compute_viterbi_scores(ubm, adapted_gmms, tests, TRIALS), expected, atol=1e-4)


@pytest.mark.parametrize("alpha", [0, 0.01, 0.6, 1])
@pytest.mark.parametrize(
    ("gaussian_counts", "classes"),
    [((6,), range(6)), ((3, 1, 4), range(8)), ((3, 1, 4), [0, 0, 0, 1, 0, 0, 0, 0])],
    ids=["GMM", "HMM Gaussians", "HMM phones"],
)
def test_class_totals_match_equations_10_to_12(alpha, gaussian_counts, classes):
    ubm, speaker_means, adapted_gmms, tests, labels = make_scoring_inputs(gaussian_counts)
    totals = collect_class_totals(
        ubm, adapted_gmms, tests, labels if len(gaussian_counts) > 1 else None, alpha, np.array(classes)
    )
    for trial, (model, test) in enumerate(zip(TRIALS.model_indices, TRIALS.test_indices)):
        path = list(align_synchronously(ubm, speaker_means[model], tests[test], tests.with_data(labels)[test], alpha))
        assert totals.compute_synchronous_scores()[trial] == pytest.approx(np.mean([llr for _, llr in path]), abs=1e-4)
        for class_id in set(classes):
            class_llrs = [llr for n, llr in path if classes[n] == class_id]
            assert totals.compute_class_scores()[trial, class_id] == pytest.approx(
                np.mean(class_llrs) if class_llrs else 0, abs=1e-4
            )
            assert totals.compute_class_scores(8)[trial, class_id] == pytest.approx(
                np.mean(class_llrs + [0] * 8), abs=1e-4
            )
    assert (totals.frame_counts == 0).any() or max(classes) == 1
