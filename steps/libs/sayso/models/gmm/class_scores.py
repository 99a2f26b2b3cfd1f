"""Scores with one Gaussian per frame: equations 8 to 12 of Mariéthoz and Bengio (2003).

A speaker model differs from the UBM only in its means, so the log-likelihood ratio llr_n(x) of Gaussian n is linear
in x (see `AdaptedGmmBatch`), and equation 10 becomes n* = argmax_n [log w_n p(x | UBM, n) + alpha llr_n(x)].
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged, TrialIndices, group_by_label, make_slices, renumber_labels
from sayso.models.gmm.diag_gmm import MAX_CACHE_BLOCK_ELEMENTS, DiagGmmSet
from sayso.models.gmm.em import iterate_mixture_blocks
from sayso.models.gmm.map_adaptation import AdaptedGmmBatch

MAX_CHUNK_FRAMES = 4096  # test frames that are scored together, against all models in their trials
MAX_CHUNK_ELEMENTS = 1 << 21  # tests times models times classes


@dataclass(frozen=True)
class ClassTotals:
    """For each trial and class, the number of frames aligned to the class and the sum of their LLRs."""

    frame_counts: Floats  # (trials, classes): T(n)
    llr_sums: Floats  # (trials, classes)

    def compute_synchronous_scores(self) -> Floats:
        """Return the synchronous score of each trial (equation 11)."""
        return self.llr_sums.sum(axis=1) / np.maximum(self.frame_counts.sum(axis=1), 1)

    def compute_class_scores(self, prior_frames: float = 0) -> Floats:
        """Return the class scores (equation 12), smoothed with `prior_frames` frames of LLR 0. Zero where T(n) = 0."""
        return self.llr_sums / np.maximum(self.frame_counts + np.float32(prior_frames), 1)


def accumulate_class_totals(
    ubm: DiagGmmSet,
    adapted_gmms: AdaptedGmmBatch,
    tests: Ragged,
    labels: Ints | None,
    trials: TrialIndices,
    alpha: float,
    gaussian_classes: Ints,
) -> Iterator[tuple[Ints, ClassTotals]]:
    """Yield (indices into `trials`, their totals) under synchronous alignment, one chunk of tests at a time.

    `labels` gives the mixture within which each frame is aligned. `gaussian_classes` gives each Gaussian's class.
    """
    class_count = int(gaussian_classes.max()) + 1
    for trial_rows, test_indices, model_indices, local_trials in _iterate_trial_chunks(tests, trials, class_count):
        frame_counts, llr_sums = np.zeros((2, len(test_indices), len(model_indices), class_count), np.float32)
        chunk_tests = tests.take(test_indices)
        chunk_labels = None if labels is None else tests.with_data(labels).take(test_indices).data
        trial_offsets = np.arange(frame_counts.size, step=class_count).reshape(len(test_indices), len(model_indices))
        for mixture, rows, terms in iterate_mixture_blocks(ubm, chunk_tests.data, chunk_labels):
            linear_terms = adapted_gmms.get_linear_terms(ubm, mixture)
            if len(model_indices) != adapted_gmms.model_count:
                linear_terms = linear_terms.take(model_indices, axis=1)
            best_gaussians, llrs = select_best_gaussians(
                linear_terms, terms[:, : linear_terms.shape[2]], ubm.compute_log_densities(terms, mixture), alpha
            )
            flat_indices = (
                trial_offsets[chunk_tests.row_ids[rows]]
                + gaussian_classes[ubm.get_gaussian_slice(mixture)].take(best_gaussians)
            ).ravel()
            np.add.at(llr_sums.ravel(), flat_indices, llrs.ravel())
            np.add.at(frame_counts.ravel(), flat_indices, np.float32(1))
        selection = local_trials.test_indices, local_trials.model_indices
        yield trial_rows, ClassTotals(frame_counts[selection], llr_sums[selection])


def select_best_gaussians(
    linear_terms: Floats, terms: Floats, log_densities: Floats, alpha: float
) -> tuple[Ints, Floats]:
    """Return the (frames, models) best Gaussians of one mixture (equation 10), and the LLR of each.

    `linear_terms` are those of the mixture, `terms` are the frames as [1, x], and `log_densities` are the UBM's
    weighted log densities, (Gaussians, frames).
    """
    gaussian_count, model_count, term_count = linear_terms.shape
    llrs = np.empty((len(terms), model_count), np.float32)
    if alpha == 0 or gaussian_count == 1:  # the UBM determines n*, so only that Gaussian's LLR is needed
        argmax = log_densities.argmax(axis=0)
        for gaussian, rows in group_by_label(argmax):
            llrs[rows] = terms[rows] @ linear_terms[gaussian].T
        return argmax[:, None], llrs

    best_gaussians = np.empty(llrs.shape, np.intp)
    ubm_offsets = np.ascontiguousarray(((log_densities - log_densities.max(axis=0)) / np.float32(alpha)).T)
    models_per_block = max(MAX_CACHE_BLOCK_ELEMENTS // (gaussian_count * len(terms)), 1024 // gaussian_count)
    for model_block in make_slices(model_count, models_per_block):
        flat_terms = linear_terms[:, model_block].transpose(2, 1, 0).reshape(term_count, -1)
        for block in make_slices(len(terms), MAX_CACHE_BLOCK_ELEMENTS // flat_terms.shape[1]):
            objectives = (terms[block] @ flat_terms).reshape(block.stop - block.start, -1, gaussian_count)
            objectives += ubm_offsets[block, None]
            best_gaussians[block, model_block] = argmax = objectives.argmax(axis=2)
            llrs[block, model_block] = objectives.ravel().take(
                argmax + np.arange(objectives.size, step=gaussian_count).reshape(argmax.shape)
            )
    flat_indices = best_gaussians + np.arange(ubm_offsets.size, step=gaussian_count)[:, None]
    return best_gaussians, llrs - ubm_offsets.ravel().take(flat_indices)


def compute_viterbi_scores(
    ubm: DiagGmmSet, adapted_gmms: AdaptedGmmBatch, tests: Ragged, trials: TrialIndices
) -> Floats:
    """Return the Viterbi score of each of `trials` (equations 8 and 9).

    The speaker model and `ubm` each select their best Gaussian for a frame, and the unweighted densities are compared.
    """
    scores = np.empty(len(trials))
    for trial_rows, test_indices, model_indices, local_trials in _iterate_trial_chunks(tests, trials, 1):
        llr_sums = np.zeros((len(test_indices), len(model_indices)))
        chunk_tests = tests.take(test_indices)
        linear_terms = adapted_gmms.get_linear_terms(ubm, 0).take(model_indices, axis=1)
        for _, rows, terms in iterate_mixture_blocks(ubm, chunk_tests.data, None):
            weighted_densities = ubm.compute_log_densities(terms)
            best_gaussians, llrs = select_best_gaussians(
                linear_terms, terms[:, : linear_terms.shape[2]], weighted_densities, alpha=1
            )
            densities = weighted_densities.T - np.log(ubm.weights)
            ubm_best = np.take_along_axis(densities, weighted_densities.argmax(axis=0)[:, None], axis=1)
            np.add.at(
                llr_sums,
                chunk_tests.row_ids[rows],
                llrs + np.take_along_axis(densities, best_gaussians, axis=1) - ubm_best,
            )
        scores[trial_rows] = llr_sums[local_trials.test_indices, local_trials.model_indices]
    return scores / np.maximum(tests.lengths, 1)[trials.test_indices]


def _iterate_trial_chunks(
    tests: Ragged, trials: TrialIndices, class_count: int
) -> Iterator[tuple[Ints, Ints, Ints, TrialIndices]]:
    """Yield (indices into `trials`, test indices, model indices, the trials as indices into those two arrays).

    Tests are sorted by their lowest model index, which groups tests that are scored against the same models.
    """
    if not len(trials):
        return
    first_model = np.full(len(tests), trials.model_indices.max())
    np.minimum.at(first_model, trials.test_indices, trials.model_indices)
    order = first_model.argsort(kind="stable")
    trial_counts = np.bincount(trials.test_indices, minlength=len(tests))
    chunk_fractions = np.maximum(tests.lengths / MAX_CHUNK_FRAMES, trial_counts * class_count / MAX_CHUNK_ELEMENTS)
    chunk_fractions *= trial_counts > 0
    chunk_of_test = np.empty(len(tests), np.intp)
    chunk_of_test[order] = chunk_fractions[order].cumsum()
    for _, trial_rows in group_by_label(chunk_of_test[trials.test_indices]):
        test_indices, local_tests = renumber_labels(trials.test_indices[trial_rows])
        model_indices, local_models = renumber_labels(trials.model_indices[trial_rows])
        yield trial_rows, test_indices, model_indices, TrialIndices(local_models, local_tests)
