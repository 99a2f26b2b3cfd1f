"""The back end for one vector per recording: centering, nuisance attenuation, LDA, length normalization, scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sayso.core.arrays import (
    Arrays,
    Floats,
    Ints,
    TrialIndices,
    add_key_prefix,
    group_by_name,
    make_slices,
    select_by_prefix,
)
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import keyed_field
from sayso.models.plda import Plda
from sayso.models.subspaces import (
    MAX_VECTOR_BLOCK_ELEMENTS,
    compute_class_means,
    compute_principal_axes,
    compute_trial_dot_products,
    normalize_length,
)

MIN_SPEAKERS_PER_PHRASE = 5  # with fewer speakers, a phrase mean would contain speaker information
MAX_PHRASES = 500
REPEATS_PER_DIRECTION = 4  # within-class repetitions required to estimate one nuisance direction
MAX_PLDA_DIMENSION = 1024


@dataclass(frozen=True)
class BackendSettings:
    # a phrase that is absent from the training data uses the global mean
    centering: Literal["phrase", "global"] = keyed_field("centre", "phrase")
    # within-class variation is treated as nuisance
    class_type: Literal["speaker", "speaker_phrase"] = keyed_field("classes", "speaker")
    # number of nuisance directions to attenuate; default: dimension // 20, at most 200
    nuisance_direction_count: int | None = keyed_field("nuisance", None)
    lda_dimension: int | None = keyed_field("lda", None)  # output dimension, after nuisance attenuation
    scoring: Literal["cosine", "plda"] = "cosine"

    def __post_init__(self) -> None:
        if not 0 <= (self.nuisance_direction_count or 0) <= 2000:
            raise SaysoError(f"nuisance must be in the range 0 to 2000, got {self.nuisance_direction_count}.")
        if self.lda_dimension is not None and not 1 <= self.lda_dimension <= 2000:
            raise SaysoError(f"lda must be in the range 1 to 2000, got {self.lda_dimension}.")


@dataclass(frozen=True, eq=False)
class VectorBackend:
    mean: Floats
    phrase_means: dict[str, Floats]
    # (directions, dimension), orthogonal; the squared length of a row is the fraction removed along it
    nuisance_directions: Floats | None = None
    lda_matrix: Floats | None = None  # (LDA dimension, dimension)
    plda: Plda | None = None

    @classmethod
    def fit(
        cls, settings: BackendSettings, vectors: Floats, speakers: Sequence[str], phrases: Sequence[str]
    ) -> VectorBackend:
        """Train a back end on `vectors`, which are overwritten to save memory. Augmented copies are additional rows."""
        dimension = min(vectors.shape[1], settings.lda_dimension or vectors.shape[1])
        if settings.scoring == "plda" and dimension > MAX_PLDA_DIMENSION:
            raise SaysoError(
                f"backend.scoring=plda requires a vector dimension <= {MAX_PLDA_DIMENSION}, got {dimension}. "
                "Set backend.lda to a few hundred, or backend.scoring to cosine."
            )
        phrase_means = _compute_phrase_means(vectors, speakers, phrases) if settings.centering == "phrase" else {}
        backend = cls(vectors.mean(axis=0), phrase_means)
        class_labels = _assign_class_labels(settings, speakers, phrases, dimension)
        blocks = make_slices(len(vectors), MAX_VECTOR_BLOCK_ELEMENTS // vectors.shape[1])
        for block in blocks:
            vectors[block] = backend._center_vectors(vectors[block], phrases[block])
        backend = replace(
            backend,
            nuisance_directions=_estimate_nuisance_directions(vectors, class_labels, settings.nuisance_direction_count),
        )
        if settings.lda_dimension is None and settings.scoring == "cosine":
            return backend

        for block in blocks:
            vectors[block] = backend._project_vectors(vectors[block])
        if dimension < vectors.shape[1]:  # after within-class whitening, the principal axes are the LDA axes
            axes = compute_principal_axes(vectors, dimension)[0]
            backend, vectors = replace(backend, lda_matrix=axes), normalize_length(vectors @ axes.T)
        return replace(backend, plda=Plda.fit(vectors, class_labels)) if settings.scoring == "plda" else backend

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> VectorBackend:
        means = select_by_prefix(arrays, "mean of ")
        plda = Plda.from_arrays(arrays) if "plda_mean" in arrays else None
        return cls(arrays["mean"], means, arrays.get("nuisance"), arrays.get("lda"), plda)

    def to_arrays(self) -> Arrays:
        arrays = {"mean": self.mean, "nuisance": self.nuisance_directions, "lda": self.lda_matrix}
        arrays |= add_key_prefix("mean of ", self.phrase_means)
        arrays |= self.plda.to_arrays() if self.plda else {}
        return {name: array for name, array in arrays.items() if array is not None}

    def transform(self, vectors: Floats, phrases: Sequence[str]) -> Floats:
        """Return `vectors` as unit vectors for scoring. For a test, `phrases` holds the claimed phrase."""
        return self._project_vectors(self._center_vectors(vectors, phrases))

    def enroll_model(self, transformed: Floats) -> Floats:
        """Return the model of the `transformed` enrollment vectors: one row of [vector count, mean vector]."""
        return np.append([len(transformed)], transformed.mean(axis=0)).astype(np.float32)[None]

    def stack_models(self, models: Sequence[Floats]) -> Floats:
        """Return the matrix that `score_trials` takes, with one row for each of `models`."""
        model_rows = np.concatenate(models)
        return (
            self.plda.compute_model_terms(model_rows[:, 1:], model_rows[:, 0])
            if self.plda
            else normalize_length(model_rows[:, 1:].copy())
        )

    def score_trials(self, stacked_models: Floats, transformed: Floats, trials: TrialIndices) -> Floats:
        """Return the cosine similarity or the PLDA log-likelihood ratio of each of `trials`."""
        return compute_trial_dot_products(
            stacked_models, self.plda.compute_test_terms(transformed) if self.plda else transformed, trials
        )

    def compute_enrollment_similarity(self, models: Sequence[Floats]) -> Floats:
        """Return the mean pairwise cosine of the enrollment vectors of each of `models`; 1 for a single vector."""
        model_rows = np.concatenate(models)
        counts, squared_norms = model_rows[:, 0], np.einsum("ij,ij->i", model_rows[:, 1:], model_rows[:, 1:])
        return np.where(counts > 1, (counts * squared_norms - 1) / np.maximum(counts - 1, 1), 1)

    def _center_vectors(self, vectors: Floats, phrases: Sequence[str]) -> Floats:
        centered = np.empty(vectors.shape, np.float32)
        for phrase, row_indices in group_by_name(phrases).items():
            centered[row_indices] = vectors[row_indices] - self.phrase_means.get(phrase, self.mean)
        return normalize_length(centered)

    def _project_vectors(self, centered: Floats) -> Floats:
        if self.nuisance_directions is not None:
            centered -= (centered @ self.nuisance_directions.T) @ self.nuisance_directions
        return normalize_length(centered if self.lda_matrix is None else centered @ self.lda_matrix.T)


def _compute_phrase_means(vectors: Floats, speakers: Sequence[str], phrases: Sequence[str]) -> dict[str, Floats]:
    frequent_phrases = sorted(group_by_name(phrases).items(), key=lambda item: -len(item[1]))[:MAX_PHRASES]
    return {
        phrase: vectors[row_indices].mean(axis=0)
        for phrase, row_indices in frequent_phrases
        if phrase and len({speakers[row] for row in row_indices}) >= MIN_SPEAKERS_PER_PHRASE
    }


def _assign_class_labels(
    settings: BackendSettings, speakers: Sequence[str], phrases: Sequence[str], dimension: int
) -> Ints:
    """Return each vector's class label. Fall back from speaker-phrase to speaker classes if repetitions are too few."""
    speaker_labels = np.unique(speakers, return_inverse=True)[1]
    if settings.class_type == "speaker":
        return speaker_labels
    phrase_labels = np.unique(phrases, return_inverse=True)[1]
    unique_pairs, pair_labels = np.unique(speaker_labels * len(phrases) + phrase_labels, return_inverse=True)
    return pair_labels if len(phrases) - len(unique_pairs) >= min(dimension, len(phrases) // 4) else speaker_labels


def _estimate_nuisance_directions(vectors: Floats, class_labels: Ints, requested_count: int | None) -> Floats | None:
    """Return the principal within-class axes, scaled to reduce each variance to that of the first excluded axis."""
    requested_count = min(vectors.shape[1] // 20, 200) if requested_count is None else requested_count
    repetition_count = len(vectors) - int(class_labels.max()) - 1
    direction_count = min(requested_count, vectors.shape[1] - 1, repetition_count // REPEATS_PER_DIRECTION)
    if direction_count < 1:
        return None
    residuals = compute_class_means(vectors, class_labels)[class_labels]
    axes, variances = compute_principal_axes(np.subtract(vectors, residuals, out=residuals), direction_count + 1)
    variances = variances + 1e-3 * variances[0] + 1e-20  # floor: a zero variance would remove all other directions
    removed_fractions = 1 - np.sqrt(variances[-1] / variances[:-1])
    return axes[:-1] * np.sqrt(removed_fractions).astype(np.float32)[:, None]
