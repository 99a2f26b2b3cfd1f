import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from sayso.core.arrays import Ragged
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.ivector import extractor, statistics
from sayso.models.ivector.extractor import TotalVariabilityModel
from sayso.models.ivector.statistics import BaumWelchStats


def make_random_ubm(rng, gaussian_counts, dimension=3):
    weights = np.concatenate([rng.dirichlet(np.full(size, 5)) for size in gaussian_counts])
    shape = (len(weights), dimension)
    return DiagGmmSet(weights, rng.normal(size=shape), rng.uniform(0.5, 2, shape), np.array(gaussian_counts))


def sample_stats(rng, loadings, recording_count):
    """Return Baum-Welch statistics of `recording_count` recordings sampled from the model with `loadings`."""
    gaussian_count, dimension, rank = loadings.shape
    factors = rng.normal(size=(recording_count, rank))
    occupancy = rng.uniform(0.1, 8, (recording_count, gaussian_count, 1))
    noise = np.sqrt(occupancy) * rng.normal(size=(recording_count, gaussian_count, dimension))
    first_order = occupancy * np.einsum("gdr,nr->ngd", loadings, factors) + noise
    return BaumWelchStats(
        np.arange(gaussian_count), occupancy[:, :, 0].astype(np.float32), first_order.astype(np.float32)
    )


@pytest.mark.parametrize("gaussian_counts", [[5], [2, 3, 1, 4]])
def test_baum_welch_stats_match_per_frame_sum(gaussian_counts, monkeypatch):
    monkeypatch.setattr(statistics, "MAX_POSTERIOR_BLOCK_ELEMENTS", 70)  # so that recordings span block boundaries
    rng = np.random.default_rng(0)
    ubm = make_random_ubm(rng, gaussian_counts)
    frames = Ragged.from_arrays([rng.normal(size=(length, 3)).astype(np.float32) for length in (25, 0, 1, 40)])
    labels = rng.choice([0, 2, 3], len(frames.data)) if len(gaussian_counts) > 1 else np.zeros(len(frames.data), int)

    occupancy, first_order = np.zeros((4, sum(gaussian_counts), 1)), np.zeros((4, sum(gaussian_counts), 3))
    for frame, row_id, label in zip(frames.data, frames.row_ids, labels):
        densities = ubm.weights * norm.pdf(frame, ubm.means, np.sqrt(ubm.variances)).prod(axis=1)
        densities[ubm.mixture_ids != label] = 0
        posteriors = (densities / densities.sum())[:, None]
        occupancy[row_id] += posteriors
        first_order[row_id] += posteriors * (frame - ubm.means) / np.sqrt(ubm.variances)

    stats = BaumWelchStats.from_frames(ubm, frames, labels if len(gaussian_counts) > 1 else None)
    np.testing.assert_allclose(stats.occupancy, occupancy[:, stats.gaussian_indices, 0], atol=1e-4)
    expected = (first_order / np.sqrt(occupancy + 2)).reshape(4, -1)
    np.testing.assert_allclose(stats.compute_supervectors(sum(gaussian_counts), tau=2), expected, atol=1e-4)


def test_empty_recordings_yield_zero_vectors():
    ubm = make_random_ubm(np.random.default_rng(0), [2, 3])
    stats = BaumWelchStats.from_frames(ubm, Ragged.from_arrays([np.zeros((0, 3), np.float32)] * 2), np.zeros(0, int))
    np.testing.assert_array_equal(
        TotalVariabilityModel.create_random(5, 3, 4).extract_ivectors(stats), np.zeros((2, 4))
    )
    np.testing.assert_array_equal(stats.compute_supervectors(5, tau=1), np.zeros((2, 15)))


@pytest.mark.parametrize("rank", [4, 5])  # the packed format differs between even and odd ranks
def test_e_step_matches_joint_gaussian_conditioning(rank, monkeypatch):
    monkeypatch.setattr(extractor, "MAX_PRECISION_BLOCK_ELEMENTS", 40)
    rng = np.random.default_rng(1)
    loadings, active_gaussians = rng.normal(size=(6, 3, rank)).astype(np.float32), np.array([0, 2, 5])
    sampled_stats = sample_stats(rng, loadings[active_gaussians], 7)
    stats = BaumWelchStats(active_gaussians, sampled_stats.occupancy, sampled_stats.normalized_first_order)

    flat_loadings = loadings[active_gaussians].reshape(-1, rank).astype(float)
    means = []
    second_moments = []
    expected_gain = 0
    for occupancy, first_order in zip(stats.occupancy, stats.normalized_first_order):
        noise_covariance, observation = np.diag(1 / occupancy.repeat(3)), (first_order / occupancy[:, None]).ravel()
        regression = flat_loadings.T @ np.linalg.inv(flat_loadings @ flat_loadings.T + noise_covariance)
        means.append(regression @ observation)
        second_moments.append(np.eye(rank) - regression @ flat_loadings + np.outer(means[-1], means[-1]))
        expected_gain += multivariate_normal(cov=flat_loadings @ flat_loadings.T + noise_covariance).logpdf(
            observation
        ) - multivariate_normal(cov=noise_covariance).logpdf(observation)

    np.testing.assert_allclose(TotalVariabilityModel(loadings).extract_ivectors(stats), means, atol=1e-4)
    blocks = [
        BaumWelchStats(active_gaussians, stats.occupancy[rows], stats.normalized_first_order[rows])
        for rows in (slice(3), slice(3, 7))
    ]
    accumulated = TotalVariabilityModel(loadings).accumulate_stats(blocks)
    np.testing.assert_allclose(
        accumulated.cross_products[active_gaussians],
        np.einsum("ngd,nr->gdr", stats.normalized_first_order, means),
        atol=2e-3,
    )
    weighted_second_order = accumulated.weighted_second_order[active_gaussians][:, extractor._get_packed_indices(rank)]
    np.testing.assert_allclose(
        weighted_second_order, np.einsum("ng,nij->gij", stats.occupancy, second_moments), atol=2e-3
    )
    assert accumulated.log_likelihood_gain == pytest.approx(expected_gain, rel=1e-4)


def test_em_increases_likelihood_and_recovers_true_loadings():
    rng = np.random.default_rng(2)
    true_loadings = rng.normal(0, 0.5, (8, 4, 3))
    blocks = [sample_stats(rng, true_loadings, 1000) for _ in range(2)]
    model, gains = TotalVariabilityModel.create_random(8, 4, 3), []
    for _ in range(5):
        stats = model.accumulate_stats(blocks[:1]) + model.accumulate_stats(blocks[1:])
        model = TotalVariabilityModel.from_stats(stats)
        gains.append(stats.log_likelihood_gain / stats.frame_count)
    assert (np.diff(gains) > -1e-5).all()
    actual, expected = (
        loadings.reshape(-1, 3) @ loadings.reshape(-1, 3).T for loadings in (model.loadings, true_loadings)
    )
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)
