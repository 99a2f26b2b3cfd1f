"""Two-covariance PLDA: a vector is a Gaussian class center plus Gaussian within-class noise."""

from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ints
from sayso.models.subspaces import compute_class_means

ITERATION_COUNT = 10
PRIOR_COUNT_PER_DIMENSION = 0.3  # pseudo-observations of the isotropic covariance prior


@dataclass(frozen=True, eq=False)
class Plda:
    mean: Floats  # (dimension,)
    basis: Floats  # (dimension, dimension); whitens the within-class and diagonalizes the between-class covariance
    between_class_variances: Floats  # (dimension,) variance of the class centers along each axis of `basis`

    @classmethod
    def fit(cls, vectors: Floats, class_labels: Ints) -> Plda:
        """Estimate the model from `vectors` by EM. `class_labels` are numbered from 0.

        Pseudo-observations shrink each covariance toward an isotropic prior. This keeps the model usable with fewer
        classes than dimensions, and the effect decreases as the class count grows.
        """
        counts = np.bincount(class_labels)[:, None]
        centers = compute_class_means(vectors, class_labels)
        residuals = vectors - centers[class_labels]
        scatter = (residuals.T @ residuals).astype(np.float64)
        mean = centers.mean(axis=0, dtype=np.float64)
        offsets = centers - mean

        dimension = vectors.shape[1]
        prior_count = PRIOR_COUNT_PER_DIMENSION * dimension
        prior_covariance = np.eye(dimension) * max(float(vectors.var(axis=0).mean()) / 2, 1e-12)
        within_class = between_class = prior_covariance
        for _ in range(ITERATION_COUNT):
            basis, variances = _diagonalize_covariances(within_class, between_class)
            projected_offsets, inverse_basis = offsets @ basis, np.linalg.inv(basis)
            posterior_variances = variances / (1 + counts * variances)  # (classes, dimension), of the class centers
            posterior_means = counts * posterior_variances * projected_offsets
            errors = projected_offsets - posterior_means
            between_class = (
                inverse_basis.T
                @ (posterior_means.T @ posterior_means + np.diag(posterior_variances.sum(axis=0)))
                @ inverse_basis
            )
            within_class = (
                inverse_basis.T
                @ ((counts * errors).T @ errors + np.diag((counts * posterior_variances).sum(axis=0)))
                @ inverse_basis
            )
            between_class = (between_class + prior_count * prior_covariance) / (len(counts) + prior_count)
            within_class = (within_class + scatter + prior_count * prior_covariance) / (len(vectors) + prior_count)
        basis, variances = _diagonalize_covariances(within_class, between_class)
        return cls(mean.astype(np.float32), basis.astype(np.float32), variances.astype(np.float32))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Plda:
        return cls(arrays["plda_mean"], arrays["plda_basis"], arrays["plda_between"])

    def to_arrays(self) -> Arrays:
        return {"plda_mean": self.mean, "plda_basis": self.basis, "plda_between": self.between_class_variances}

    def compute_model_terms(self, means: Floats, counts: Floats) -> Floats:
        """Return a row for each model, the mean of `counts` vectors. Its dot product with the test terms is the LLR."""
        posterior_variances = self.between_class_variances / (1 + counts[:, None] * self.between_class_variances)
        centers = counts[:, None] * posterior_variances * ((means - self.mean) @ self.basis)
        target_variances, nontarget_variances = 1 + posterior_variances, 1 + self.between_class_variances
        constants = 0.5 * (np.log(nontarget_variances / target_variances) - centers**2 / target_variances).sum(axis=1)
        return np.column_stack(
            [constants, centers / target_variances, 0.5 * (1 / nontarget_variances - 1 / target_variances)]
        )

    def compute_test_terms(self, vectors: Floats) -> Floats:
        """Return [1, y, y^2] for each row of `vectors`, where y is the centered row projected onto `basis`."""
        projected = (vectors - self.mean) @ self.basis
        return np.column_stack([np.ones(len(vectors), np.float32), projected, projected**2])


def _diagonalize_covariances(within_class: Floats, between_class: Floats) -> tuple[Floats, Floats]:
    """Return the basis that whitens the covariance `within_class`, and the diagonal of `between_class` in it."""
    whitening_matrix = np.linalg.inv(np.linalg.cholesky(within_class)).T
    variances, axes = np.linalg.eigh(whitening_matrix.T @ between_class @ whitening_matrix)
    return whitening_matrix @ axes, np.maximum(variances, 0)
