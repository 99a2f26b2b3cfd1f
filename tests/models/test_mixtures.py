import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.mixture import GaussianMixture

from sayso.core.arrays import Ragged, TrialIndices
from sayso.core.errors import SaysoError
from sayso.models.gmm import likelihood_ratio
from sayso.models.gmm.diag_gmm import DiagGmmSet, expand_quadratic_terms
from sayso.models.gmm.em import accumulate_gmm_stats, compute_mixture_occupancy, estimate_gmms, grow_mixtures
from sayso.models.gmm.map_adaptation import (
    AdaptedGmmBatch,
    accumulate_adaptation_stats,
    adapt_means,
    append_posteriors,
    build_adapted_gmm,
)
from support.models import compute_reference_log_likelihood, compute_weighted_log_densities, make_random_gmm_set


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_log_likelihoods_match_reference_including_outliers(rng):
    model, frames = make_random_gmm_set(rng, [3, 1, 4, 3]), rng.normal(size=(6, 3)) * [[1], [1], [1], [5], [20], [100]]
    expected = np.array(
        [[compute_reference_log_likelihood(model, frame, mixture) for frame in frames] for mixture in range(4)]
    )
    np.testing.assert_allclose(model.compute_log_likelihoods(frames), expected, rtol=1e-5)
    np.testing.assert_allclose(model.compute_log_likelihoods(frames, np.array([2, 0])), expected[[2, 0]], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_step_matches_scikit_learn(rng):
    model, frames = make_random_gmm_set(rng, [4]), rng.normal(size=(3000, 3))
    initial_parameters = {
        "weights_init": model.weights,
        "means_init": model.means,
        "precisions_init": 1 / model.variances,
    }
    expected = GaussianMixture(4, covariance_type="diag", max_iter=1, reg_covar=0, **initial_parameters).fit(frames)
    actual = estimate_gmms(
        model, accumulate_gmm_stats(model, frames[:1000]) + accumulate_gmm_stats(model, frames[1000:]), 1e-9
    )
    np.testing.assert_allclose(actual.weights, expected.weights_, atol=1e-5)
    np.testing.assert_allclose(actual.means, expected.means_, atol=1e-4)
    np.testing.assert_allclose(actual.variances, expected.covariances_, atol=1e-4)


def test_em_never_decreases_likelihood(rng):
    model = make_random_gmm_set(rng, [5, 2])
    frames, labels = rng.normal(size=(2000, 3)) ** 3, rng.integers(2, size=2000)
    log_likelihoods = []
    for _ in range(12):
        stats = accumulate_gmm_stats(model, frames, labels)
        log_likelihoods.append(stats.log_likelihood_per_frame)
        model = estimate_gmms(model, stats, 0.05)
    assert np.diff(log_likelihoods).min() > -1e-6 and log_likelihoods[-1] > log_likelihoods[0] + 1
    assert model.variances.min() == 0.05


def test_grow_mixtures_allocates_by_occupancy_and_preserves_means(rng):
    model, labels = make_random_gmm_set(rng, [1, 1, 1]), np.repeat([0, 1, 2], [16000, 1000, 50])
    grown = grow_mixtures(
        model,
        compute_mixture_occupancy(model, accumulate_gmm_stats(model, rng.normal(size=(17050, 3)), labels)),
        32,
        seed=0,
    )
    # Proportional to the fourth root of the occupancy; the last mixture has too few frames to grow further.
    assert grown.gaussian_counts.tolist() == [20, 10, 2]
    np.testing.assert_allclose(np.add.reduceat(grown.weights[:, None] * grown.means, grown.start_offsets), model.means)


@pytest.mark.parametrize("factor", [None, 0.3])
def test_adapt_means_matches_formula_and_returns_only_adapted_gaussians(rng, factor):
    ubm, frames = make_random_gmm_set(rng, [2, 3, 2]), rng.normal(size=(9, 3)).astype(np.float32)
    adapted_means = adapt_means(
        ubm, *accumulate_adaptation_stats(ubm, append_posteriors(ubm, frames, np.full(9, 1))), 15, factor
    )
    assert adapted_means[:, 0].tolist() == [2, 3, 4]

    posteriors = softmax([compute_weighted_log_densities(ubm, frame, 1) for frame in frames], axis=1)
    occupancy, first_order, expected = posteriors.sum(axis=0)[:, None], posteriors.T @ frames, ubm.means.copy()
    expected[2:5] = (
        0.3 * expected[2:5] + 0.7 * first_order / occupancy
        if factor
        else (first_order + 15 * expected[2:5]) / (occupancy + 15)
    )
    np.testing.assert_allclose(build_adapted_gmm(ubm, adapted_means).means, expected, atol=1e-5)


@pytest.mark.parametrize("adapted_means", [[[7, 0, 0, 0]], [[-1, 0, 0, 0]], [[0, 0, 0]]])
def test_adapted_gmm_batch_rejects_model_from_different_ubm(rng, adapted_means):
    with pytest.raises(SaysoError, match="do not match the UBM"):
        AdaptedGmmBatch.from_adapted_means(make_random_gmm_set(rng, [3, 4]), [np.array(adapted_means, np.float32)])


@pytest.mark.parametrize("top_count", [None, 2])
@pytest.mark.parametrize("gaussian_counts", [[5], [3, 1, 4]])
def test_mean_llrs_match_equation_6_for_dense_and_sparse_trials(rng, monkeypatch, gaussian_counts, top_count):
    monkeypatch.setattr(likelihood_ratio, "MAX_CACHE_BLOCK_ELEMENTS", 35)  # so that tests span block boundaries
    ubm = make_random_gmm_set(rng, gaussian_counts)
    adapted_indices = [np.flatnonzero(rng.random(sum(gaussian_counts)) < 0.7) for _ in range(100)]  # 6.25 tiles
    models = [
        np.column_stack([indices, rng.normal(size=(len(indices), 3))]).astype(np.float32) for indices in adapted_indices
    ]
    tests = Ragged.from_arrays([rng.normal(size=(rng.integers(1, 12), 3)).astype(np.float32) for _ in range(8)])
    labels = tests.with_data(rng.integers(len(gaussian_counts), size=len(tests.data)))
    index_pairs = [
        (model, test) for test in range(8) for model in rng.choice(100, 90 if test % 2 else 25, replace=False)
    ]
    trials = TrialIndices(*rng.permutation(index_pairs).T)

    def compute_reference_llr(model, test):
        llrs = []
        for frame, mixture in zip(tests[test], labels[test], strict=True):
            ubm_densities = compute_weighted_log_densities(ubm, frame, mixture)
            speaker_densities = compute_weighted_log_densities(build_adapted_gmm(ubm, models[model]), frame, mixture)
            top_gaussians = np.argsort(-ubm_densities)[:top_count]
            llrs.append(logsumexp(speaker_densities[top_gaussians]) - logsumexp(ubm_densities[top_gaussians]))
        return np.mean(llrs)

    scores = likelihood_ratio.compute_mean_llrs(
        ubm, AdaptedGmmBatch.from_adapted_means(ubm, models), tests, labels.data, trials, top_count
    )
    np.testing.assert_allclose(
        scores, list(map(compute_reference_llr, trials.model_indices, trials.test_indices)), atol=1e-4
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [1e20, np.inf, np.nan])
def test_mean_llrs_return_nan_and_stay_in_bounds_on_float32_overflow(rng, value):
    ubm, frames = make_random_gmm_set(rng, [8]), np.full((4, 3), value)
    top_gaussians, _ = likelihood_ratio._select_top_gaussians(ubm, 0, expand_quadratic_terms(frames), 3)
    assert all(len(set(indices)) == 3 for indices in top_gaussians.T)  # buffers hold each Gaussian once per frame
    adapted_gmms = AdaptedGmmBatch.from_adapted_means(
        ubm, [np.column_stack([np.arange(8), ubm.means + 1])] * likelihood_ratio.MIN_DENSE_MODEL_COUNT
    )
    assert np.isnan(
        likelihood_ratio.compute_mean_llrs(
            ubm,
            adapted_gmms,
            Ragged.from_arrays([frames]),
            None,
            TrialIndices.from_counts(adapted_gmms.model_count, 1),
            3,
        )
    ).all()


@pytest.mark.parametrize("model_count", [1, likelihood_ratio.MIN_DENSE_MODEL_COUNT], ids=["sparse", "dense"])
@pytest.mark.parametrize("dimension", [1, 15, 16, 39])
def test_mean_llrs_isolate_empty_and_nan_tests_in_any_dimension(rng, dimension, model_count):
    ubm = DiagGmmSet.from_mean_variance(np.zeros(dimension), np.ones(dimension), [1])
    means, frames = rng.normal(size=(model_count, dimension)), rng.normal(size=(5, dimension))
    adapted_gmms = AdaptedGmmBatch.from_adapted_means(ubm, [np.append(0, mean)[None] for mean in means])
    tests, trials = Ragged.from_arrays([frames[:0], frames, np.nan * frames]), TrialIndices.from_counts(model_count, 3)
    scores = likelihood_ratio.compute_mean_llrs(ubm, adapted_gmms, tests, None, trials)
    expected_llrs = means @ frames.mean(axis=0) - (means**2).sum(axis=1) / 2
    expected = np.column_stack([np.zeros(model_count), expected_llrs, np.full(model_count, np.nan)])
    np.testing.assert_allclose(scores, expected[trials.model_indices, trials.test_indices], atol=1e-4)
