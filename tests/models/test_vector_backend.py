import numpy as np
import pytest
from scipy.stats import multivariate_normal

from sayso.core.arrays import TrialIndices
from sayso.core.errors import SaysoError
from sayso.evaluation.metrics import compute_eer
from sayso.io.kaldi.archive import read_arrays, write_arrays
from sayso.models import subspaces
from sayso.models.plda import Plda
from sayso.models.subspaces import compute_principal_axes, compute_trial_dot_products
from sayso.models.vector_backend import BackendSettings, VectorBackend


def make_speaker_vectors(seed, speaker_count=60, repetition_count=6, dimension=30):
    """Return vectors and speaker ids. Speakers differ in the first 10 dimensions; the next 5 have channel noise."""
    rng = np.random.default_rng(seed)
    speaker_indices = np.arange(speaker_count).repeat(repetition_count)
    vectors = rng.normal(3, 0.4, (len(speaker_indices), dimension))
    vectors[:, :10] += rng.normal(size=(speaker_count, 10))[speaker_indices]
    vectors[:, 10:15] += rng.normal(0, 4, (len(speaker_indices), 5))
    return vectors.astype(np.float32), [f"s{index}" for index in speaker_indices]


def fit_backend(vectors, speakers, phrases=None, nuisance_direction_count=20, **settings):
    backend_settings = BackendSettings(nuisance_direction_count=nuisance_direction_count, **settings)
    return VectorBackend.fit(backend_settings, vectors.copy(), speakers, phrases or [""] * len(vectors))


def compute_score_matrix(backend, vectors):
    """Return the (models, tests) scores, with three enrollment and three test `vectors` per speaker."""
    speaker_vectors = backend.transform(vectors, [""] * len(vectors)).reshape(len(vectors) // 6, 6, -1)
    models = backend.stack_models([backend.enroll_model(rows[:3]) for rows in speaker_vectors])
    tests = np.concatenate(speaker_vectors[:, 3:])
    return backend.score_trials(models, tests, TrialIndices.from_counts(len(models), len(tests))).reshape(
        len(models), -1
    )


def compute_backend_eer(backend, vectors):
    scores = compute_score_matrix(backend, vectors)
    is_target = np.eye(len(scores), dtype=bool).repeat(3, axis=1)
    return compute_eer(scores[is_target], scores[~is_target])


def compute_covariances(plda):
    inverse_basis = np.linalg.inv(plda.basis.astype(float))
    return inverse_basis.T @ inverse_basis, inverse_basis.T @ np.diag(plda.between_class_variances) @ inverse_basis


def test_plda_recovers_covariances_from_unbalanced_classes():
    rng = np.random.default_rng(0)
    within_covariance, between_covariance = np.array([[1, 0.5], [0.5, 2]]), np.array([[3, -1], [-1, 1]])
    classes = np.arange(3000).repeat(rng.integers(1, 5, 3000))
    vectors = rng.multivariate_normal([5, -2], between_covariance, 3000)[classes]
    vectors += rng.multivariate_normal([0, 0], within_covariance, len(classes))
    np.testing.assert_allclose(
        compute_covariances(Plda.fit(vectors, classes)), [within_covariance, between_covariance], atol=0.15
    )


@pytest.mark.parametrize("enrollment_count", [1, 3])
def test_plda_score_matches_ratio_of_joint_densities(enrollment_count):
    rng = np.random.default_rng(1)
    plda = Plda(rng.normal(size=4), rng.normal(size=(4, 4)), rng.uniform(0, 3, 4))
    within_covariance, between_covariance = compute_covariances(plda)

    def compute_joint_log_density(rows):
        covariance = np.kron(np.ones((len(rows),) * 2), between_covariance) + np.kron(
            np.eye(len(rows)), within_covariance
        )
        return multivariate_normal(cov=covariance).logpdf((rows - plda.mean).ravel())

    rows = rng.normal(size=(enrollment_count + 1, 4))
    score = (
        plda.compute_model_terms(rows[:-1].mean(axis=0)[None], np.array([enrollment_count]))
        @ plda.compute_test_terms(rows[-1:]).T
    )
    assert score.item() == pytest.approx(
        compute_joint_log_density(rows) - compute_joint_log_density(rows[:-1]) - compute_joint_log_density(rows[-1:])
    )


@pytest.mark.parametrize("dimension", [30, 400])  # exact and randomized PCA
def test_principal_axes_match_svd(dimension):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(300, dimension)) + rng.normal(size=(300, 3)) * [9, 5, 3] @ rng.normal(size=(3, dimension))
    axes, variances = compute_principal_axes(rows.astype(np.float32), 3)
    _, singular_values, expected_axes = np.linalg.svd(rows, full_matrices=False)
    np.testing.assert_allclose(variances, singular_values[:3] ** 2 / 300, rtol=1e-3)
    np.testing.assert_allclose(np.abs(axes @ expected_axes[:3].T), np.eye(3), atol=1e-2)


@pytest.mark.parametrize("trial_count", [20, 2000])
def test_trial_dot_products_match_matrix_product_at_any_density(trial_count, monkeypatch):
    monkeypatch.setattr(subspaces, "MAX_VECTOR_BLOCK_ELEMENTS", 400)
    rng = np.random.default_rng(3)
    models, tests = rng.normal(size=(40, 4)), rng.normal(size=(70, 4))
    trials = TrialIndices(rng.integers(40, size=trial_count), rng.integers(70, size=trial_count))
    expected = (models @ tests.T)[trials.model_indices, trials.test_indices]
    np.testing.assert_allclose(compute_trial_dot_products(models, tests, trials), expected, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lda_dimension": 10},
        {"scoring": "plda", "nuisance_direction_count": 0},
        {"scoring": "plda", "lda_dimension": 12},
    ],
)
def test_backend_compensates_channel_and_round_trips_through_archive(settings, tmp_path):
    eval_vectors, _ = make_speaker_vectors(1)
    backend = fit_backend(*make_speaker_vectors(0), **settings)
    assert (
        compute_backend_eer(backend, eval_vectors)
        < 0.08
        < 0.2
        < compute_backend_eer(fit_backend(*make_speaker_vectors(0), nuisance_direction_count=0), eval_vectors)
    )
    write_arrays(tmp_path / "backend.ark", backend.to_arrays())
    loaded_backend = VectorBackend.from_arrays(read_arrays(tmp_path / "backend.ark"))
    np.testing.assert_allclose(
        compute_score_matrix(loaded_backend, eval_vectors), compute_score_matrix(backend, eval_vectors), atol=1e-4
    )


def test_transform_centers_on_phrase_mean_or_falls_back_to_global_mean():
    vectors, speakers = make_speaker_vectors(0)
    phrases = ["open the door", "да"] * (len(vectors) // 2)
    phrases[:6] = ["said by one speaker"] * 6
    vectors[1::2, 20] += 50
    backend = VectorBackend.from_arrays(fit_backend(vectors, speakers, phrases, nuisance_direction_count=0).to_arrays())
    for phrase, centering_vectors in [
        ("да", vectors[7::2]),
        ("said by one speaker", vectors),
        ("never heard", vectors),
    ]:
        expected = vectors[0] - centering_vectors.mean(axis=0)
        np.testing.assert_allclose(
            backend.transform(vectors[:1], [phrase])[0], expected / np.linalg.norm(expected), atol=1e-4
        )


def test_backend_falls_back_to_speaker_classes_without_repeated_phrases():
    vectors, speakers = make_speaker_vectors(0)
    phrases = [f"sentence {index}" for index in range(len(vectors))]
    assert (
        compute_backend_eer(
            fit_backend(vectors, speakers, phrases, class_type="speaker_phrase"), make_speaker_vectors(1)[0]
        )
        < 0.05
    )


@pytest.mark.parametrize("settings", [{}, {"scoring": "plda", "lda_dimension": 20}])
@pytest.mark.parametrize(("speaker_count", "repetition_count"), [(1, 1), (1, 8), (2, 2), (12, 1)])
def test_backend_returns_finite_scores_with_minimal_training_data(speaker_count, repetition_count, settings):
    assert np.isfinite(
        compute_score_matrix(
            fit_backend(*make_speaker_vectors(0, speaker_count, repetition_count), **settings),
            make_speaker_vectors(1)[0],
        )
    ).all()


def test_enrollment_similarity_equals_mean_pairwise_cosine():
    backend = fit_backend(*make_speaker_vectors(0))
    vectors = backend.transform(make_speaker_vectors(1)[0][:3], [""] * 3)
    cosines = [vectors[0] @ vectors[1], vectors[0] @ vectors[2], vectors[1] @ vectors[2]]
    models = [backend.enroll_model(vectors[:count]) for count in (1, 2, 3)]
    np.testing.assert_allclose(
        backend.compute_enrollment_similarity(models), [1, cosines[0], np.mean(cosines)], atol=1e-5
    )


def test_plda_rejects_high_dimension_and_suggests_lda():
    with pytest.raises(SaysoError, match=r"Set backend\.lda"):
        fit_backend(*make_speaker_vectors(0, 3, 2, dimension=2000), scoring="plda")
