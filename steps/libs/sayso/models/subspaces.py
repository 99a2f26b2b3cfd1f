"""Linear algebra for the vector back end, for dimensions from about a hundred to tens of thousands."""

import numpy as np

from sayso.core.arrays import Floats, Ints, TrialIndices, group_by_label, make_slices

MAX_VECTOR_BLOCK_ELEMENTS = 1 << 22
OVERSAMPLING = 20  # extra sketch dimensions, which make the retained axes of the randomized PCA accurate
MIN_DENSE_TRIAL_FRACTION = 0.02  # of all (model, test) pairs; above it, a matrix product is faster than gathering


def normalize_length(vectors: Floats) -> Floats:
    """Scale the rows of `vectors` to unit length in place and return them. A zero row stays zero."""
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-20)[:, None]
    return vectors


def compute_class_means(vectors: Floats, class_labels: Ints) -> Floats:
    """Return the (classes, dimension) means of `vectors`. `class_labels` are consecutive from 0."""
    return np.array([vectors[class_rows].mean(axis=0) for _, class_rows in group_by_label(class_labels)])


def compute_principal_axes(rows: Floats, axis_count: int) -> tuple[Floats, Floats]:
    """Return the (axis_count, dimension) axes of greatest mean square of `rows`, and the mean squares, descending.

    High-dimensional rows are first projected onto a random sketch of their span, refined by one power iteration.
    """
    sketch = None
    if rows.shape[1] > 4 * (axis_count + OVERSAMPLING):
        random_matrix = np.random.default_rng(0).standard_normal(
            (len(rows), axis_count + OVERSAMPLING), dtype=np.float32
        )
        sketch = np.linalg.qr(rows.T @ (rows @ (rows.T @ random_matrix)))[0]
        rows = rows @ sketch
    variances, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64) / len(rows))
    variances, axes = variances[::-1][:axis_count], axes[:, ::-1][:, :axis_count].astype(np.float32)
    return np.ascontiguousarray((axes if sketch is None else sketch @ axes).T), np.maximum(variances, 0)


def compute_trial_dot_products(models: Floats, tests: Floats, trials: TrialIndices) -> Floats:
    """Return the dot product of each trial's rows of `models` and `tests`, in bounded memory at any trial density."""
    products = np.empty(len(trials), np.float32)
    if len(trials) < MIN_DENSE_TRIAL_FRACTION * len(models) * len(tests):
        for block in make_slices(len(trials), MAX_VECTOR_BLOCK_ELEMENTS // (16 * models.shape[1])):
            products[block] = np.einsum(
                "ij,ij->i", models[trials.model_indices[block]], tests[trials.test_indices[block]]
            )
        return products
    tests_per_block = max(MAX_VECTOR_BLOCK_ELEMENTS // max(len(models), 1), 1)
    for block_index, trial_rows in group_by_label(trials.test_indices // tests_per_block):
        block_products = tests[block_index * tests_per_block : (block_index + 1) * tests_per_block] @ models.T
        products[trial_rows] = block_products[
            trials.test_indices[trial_rows] - block_index * tests_per_block, trials.model_indices[trial_rows]
        ]
    return products
