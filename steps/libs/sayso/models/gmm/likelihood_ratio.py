"""Batched log-likelihood ratios of MAP-adapted models against the UBM.

For a frame x of one mixture, the ratio is log sum_g posterior_g(x) exp(llr_g(x)), with the UBM's posteriors and the
linear per-Gaussian ratios llr_g of `AdaptedGmmBatch`. The quadratic term is therefore computed once for all models.
"""

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged, TrialIndices, group_by_label, make_slices
from sayso.core.jit import jit
from sayso.core.simd import SIMD_WIDTH, load_vector, store_vector
from sayso.models.gmm.diag_gmm import MAX_CACHE_BLOCK_ELEMENTS, DiagGmmSet, compute_log_sum_exp, expand_quadratic_terms
from sayso.models.gmm.map_adaptation import AdaptedGmmBatch
from sayso.models.gmm.matmul import compute_dot_product, multiply_tile

# A matrix product is over twice as fast as separate dot products, so a test that has trials with nearly half of the
# models is scored against all models.
MIN_DENSE_MODEL_FRACTION, MIN_DENSE_MODEL_COUNT = 0.4, 6
MAX_BLOCK_FRAMES = 2048
FRAME_TRIALS_PER_BLOCK = 200  # (frame, trial) pairs


def compute_mean_llrs(
    ubm: DiagGmmSet,
    adapted_gmms: AdaptedGmmBatch,
    tests: Ragged,
    labels: Ints | None,
    trials: TrialIndices,
    top_count: int | None = None,
) -> Floats:
    """Return the LLR of each of `trials`, averaged over the test's frames. `labels` gives each frame's mixture.

    With `top_count`, both models sum over only that many of the UBM's best Gaussians for each frame.
    """
    trial_counts = np.bincount(trials.test_indices, minlength=len(tests))
    is_dense = trial_counts >= max(MIN_DENSE_MODEL_FRACTION * adapted_gmms.model_count, MIN_DENSE_MODEL_COUNT)
    dense_rows = np.cumsum(is_dense) - 1
    dense_sums = np.zeros((is_dense.sum(), -(-adapted_gmms.model_count // SIMD_WIDTH), SIMD_WIDTH))
    sparse_rows = np.flatnonzero(~is_dense[trials.test_indices])
    # group by model, for cache locality
    sparse_rows = sparse_rows[np.argsort(trials.model_indices[sparse_rows], kind="stable")]
    sparse_trials = (
        trials.model_indices[sparse_rows].astype(np.uint32),
        trials.test_indices[sparse_rows].astype(np.uint32),
    )
    sparse_sums = np.zeros(len(sparse_rows))

    group_keys = is_dense[tests.row_ids] + (0 if labels is None else 2 * labels)
    for group_key, rows in group_by_label(group_keys.astype(np.intp)):
        mixture, is_dense_group = divmod(group_key, 2)
        linear_terms, gaussian_count = adapted_gmms.get_linear_terms(ubm, mixture), int(ubm.gaussian_counts[mixture])
        linear_terms = _pack_model_tiles(linear_terms) if is_dense_group else linear_terms
        rank_count = min(top_count or gaussian_count, gaussian_count)
        block_length = min(
            MAX_BLOCK_FRAMES, MAX_CACHE_BLOCK_ELEMENTS // gaussian_count, MAX_CACHE_BLOCK_ELEMENTS // (8 * rank_count)
        )
        for block in make_slices(len(rows), block_length):
            terms, row_ids = expand_quadratic_terms(tests.data[rows[block]]), tests.row_ids[rows[block]]
            top_gaussians, log_posteriors = _select_top_gaussians(ubm, mixture, terms, rank_count)
            if is_dense_group:
                _accumulate_dense_llrs(
                    linear_terms, terms, top_gaussians, log_posteriors, dense_rows[row_ids], dense_sums
                )
            else:
                frame_offsets = np.append(0, np.bincount(row_ids, minlength=len(tests)).cumsum())
                _accumulate_sparse_llrs(
                    linear_terms,
                    terms,
                    top_gaussians.T.copy(),
                    log_posteriors.T.copy(),
                    frame_offsets,
                    *sparse_trials,
                    sparse_sums,
                )

    sums = (
        dense_sums.reshape(len(dense_sums), -1)[dense_rows[trials.test_indices], trials.model_indices]
        if len(dense_sums)
        else np.zeros(len(trials))
    )
    sums[sparse_rows] = sparse_sums
    return sums / np.maximum(tests.lengths, 1)[trials.test_indices]


def _select_top_gaussians(ubm: DiagGmmSet, mixture: int, terms: Floats, rank_count: int) -> tuple[Ints, Floats]:
    """Return each frame's best distinct Gaussians and their renormalized log posteriors, (rank_count, frames)."""
    default_indices = np.arange(rank_count, dtype=np.uint32)[:, None]
    top_gaussians = default_indices.repeat(len(terms), axis=1)
    if rank_count == ubm.gaussian_counts[mixture]:
        log_densities = ubm.compute_log_densities(terms, mixture)
    else:
        log_densities = np.empty(top_gaussians.shape, np.float32)
        remaining = terms @ ubm.coefficients[ubm.get_gaussian_slice(mixture)].T
        flat_remaining, row_offsets = remaining.ravel(), np.arange(remaining.size, step=remaining.shape[1])
        # For a small rank_count, repeated argmax is faster than argpartition or a JIT loop.
        for rank in range(rank_count):
            top_gaussians[rank] = remaining.argmax(axis=1)
            flat_indices = row_offsets + top_gaussians[rank]
            log_densities[rank], flat_remaining[flat_indices] = flat_remaining[flat_indices], -np.inf
        # If the densities overflow, argmax returns duplicate indices.
        top_gaussians[:, log_densities[-1] == -np.inf] = default_indices
    return top_gaussians, log_densities - compute_log_sum_exp(log_densities.copy(), False)


@jit
def _pack_model_tiles(linear_terms: Floats) -> Floats:
    """Return `linear_terms`, (Gaussians, models, terms), packed as (model groups, Gaussians, terms, SIMD_WIDTH)."""
    gaussian_count, model_count, term_count = linear_terms.shape
    tiles = np.zeros((-(-model_count // SIMD_WIDTH), gaussian_count, term_count, SIMD_WIDTH), np.float32)
    for gaussian in range(gaussian_count):
        for model in range(model_count):
            for term in range(term_count):
                tiles[model // SIMD_WIDTH, gaussian, term, model % SIMD_WIDTH] = linear_terms[gaussian, model, term]
    return tiles


@jit
def _accumulate_dense_llrs(
    tiles: Floats, terms: Floats, top_gaussians: Ints, log_posteriors: Floats, test_rows: Ints, sums: Floats
) -> None:
    """Add each frame's LLRs for all models to sums[test_rows[frame]], with one product per Gaussian and tile."""
    gaussian_count, (rank_count, frame_count) = tiles.shape[1], top_gaussians.shape
    counts = np.zeros(gaussian_count, np.intp)
    frame_lists = np.empty((gaussian_count, frame_count), np.uint32)
    index_lists = np.empty((gaussian_count, frame_count), np.uint32)
    for rank in range(rank_count):
        for frame in range(frame_count):
            gaussian = top_gaussians[rank, frame]
            frame_lists[gaussian, counts[gaussian]] = frame
            index_lists[gaussian, counts[gaussian]] = rank * frame_count + frame
            counts[gaussian] += 1

    log_terms = np.empty((rank_count * frame_count, SIMD_WIDTH), np.float32)
    products = np.empty((frame_count, SIMD_WIDTH), np.float32)
    offsets = log_posteriors.reshape(-1)
    for group in range(len(tiles)):
        for gaussian in range(gaussian_count):
            multiply_tile(terms, frame_lists[gaussian][: counts[gaussian]], tiles[group, gaussian], products)
            for row in range(counts[gaussian]):
                index = index_lists[gaussian, row]
                store_vector(log_terms, index, 0, load_vector(products, row, 0) + offsets[index])
        llrs = compute_log_sum_exp(log_terms.reshape(rank_count, -1), False).reshape(frame_count, SIMD_WIDTH)
        for frame in range(frame_count):
            for lane in range(SIMD_WIDTH):
                sums[test_rows[frame], group, lane] += llrs[frame, lane]


@jit
def _accumulate_sparse_llrs(
    linear_terms: Floats,
    terms: Floats,
    top_gaussians: Ints,
    log_posteriors: Floats,
    frame_offsets: Ints,
    model_indices: Ints,
    test_indices: Ints,
    sums: Floats,
) -> None:
    """Add to sums[trial] the LLRs of the test's frames, from frame_offsets[test] to frame_offsets[test + 1].

    Here `top_gaussians` and `log_posteriors` have shape (frames, ranks).
    """
    (gaussian_count, _, term_count), rank_count, pair_count = linear_terms.shape, top_gaussians.shape[1], 0
    for test in test_indices:
        pair_count += frame_offsets[test + 1] - frame_offsets[test]
    pair_frames, pair_trials, pair = np.empty(pair_count, np.uint32), np.empty(pair_count, np.uint32), 0
    for trial, test in enumerate(test_indices):
        for frame in range(frame_offsets[test], frame_offsets[test + 1]):
            pair_frames[pair], pair_trials[pair], pair = frame, trial, pair + 1

    padded_frames = np.zeros((len(terms), term_count + -term_count % SIMD_WIDTH), np.float32)
    for frame in range(len(terms)):
        for term in range(term_count):
            padded_frames[frame, term] = terms[frame, term]
    model_terms, loaded_model = np.zeros((gaussian_count, padded_frames.shape[1]), np.float32), -1
    for start in range(0, pair_count, FRAME_TRIALS_PER_BLOCK):
        log_terms = np.empty((rank_count, min(FRAME_TRIALS_PER_BLOCK, pair_count - start)), np.float32)
        for pair in range(log_terms.shape[1]):
            frame, model = pair_frames[start + pair], model_indices[pair_trials[start + pair]]
            if model != loaded_model:  # copy to contiguous memory, to avoid cache conflict misses
                loaded_model = model
                for row in range(gaussian_count):
                    for term in range(term_count):
                        model_terms[row, term] = linear_terms[row, model, term]
            for rank in range(rank_count):
                log_terms[rank, pair] = (
                    compute_dot_product(model_terms, top_gaussians[frame, rank], padded_frames, frame)
                    + log_posteriors[frame, rank]
                )
        for pair, llr in enumerate(compute_log_sum_exp(log_terms, False)):
            sums[pair_trials[start + pair]] += llr
