"""An in-memory index of the identifiable users, with fast ranking against a recording."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeGuard

import numpy as np

from sayso.bundle.directory import Bundle
from sayso.bundle.migrations.neural_format_1 import NeuralFormat1Scorer
from sayso.bundle.store import NotEnrolledError, Store, UserFileVersion
from sayso.core.arrays import Floats, TrialIndices
from sayso.core.errors import SaysoError
from sayso.core.locks import ForkSafeLock
from sayso.scorers.base import Scorer
from sayso.scorers.batch import Batch
from sayso.scorers.speaker.background import BackgroundModel
from sayso.scorers.speaker.neural import NeuralScorer
from sayso.scorers.speaker.vector import VectorScorer
from sayso.system.trained import Claims, Enrollment

log = logging.getLogger("sayso")


class SpeakerIndex:
    """A thread-safe cache of `store` that detects changes by any process, and reloads only the changed files."""

    def __init__(self, bundle: Bundle, store: Store) -> None:
        self.bundle, self.store = bundle, store
        self._lock = ForkSafeLock()
        self._vector_scorers = {
            name: _SpeakerVectorScorer(scorer)
            for name, scorer in bundle.system.scorers.items()
            if _has_text_independent_vector(scorer)
        }
        self._versions: dict[str, UserFileVersion] = {}
        self._directory_errors: dict[str, str] = {}  # by path; each is logged once
        self._entries_by_path: dict[str, tuple[str, Enrollment] | None] = {}
        self._snapshot = IndexSnapshot(bundle, self._vector_scorers, [], [])

    def get_snapshot(self) -> IndexSnapshot:
        """Reload the changed user files, and return an immutable snapshot of the index."""
        with self._lock:
            directory_errors: dict[str, str] = {}
            versions = self.store.get_versions_by_path(directory_errors.__setitem__)
            for path in sorted(directory_errors.keys() - self._directory_errors.keys()):
                log.warning("Warning: %s", directory_errors[path])
            self._directory_errors = directory_errors
            if versions != self._versions:
                self._entries_by_path = {
                    path: self._entries_by_path[path] if version == self._versions.get(path) else self._load_entry(path)
                    for path, version in sorted(versions.items())
                }
                enrollments = dict(filter(None, self._entries_by_path.values()))
                self._snapshot = IndexSnapshot(
                    self.bundle, self._vector_scorers, list(enrollments), list(enrollments.values())
                )
                self._versions = versions
            return self._snapshot

    def read_enrollment(self, user: str) -> Enrollment | None:
        """Return the enrollment of `user`, or None if not identifiable. Warn of a read error or bundle mismatch."""
        try:
            header, matrices = self.store.load_user(user)
        except NotEnrolledError:
            return None
        except SaysoError as error:
            log.warning("Warning: %s", error)
            return None
        if header.bundle != self.bundle.identity:
            log.warning("Warning: user %r was enrolled with another bundle, and cannot be identified.", user)
            return None
        if self.bundle.system.context.hmm is not None and not header.phrase:
            return None  # a prompted user; without a prompt, any replayed recording would be accepted
        return Enrollment(header.phrase, matrices, header.texts)

    def _load_entry(self, path: str) -> tuple[str, Enrollment] | None:
        """Return the user id at `path` and an enrollment with only the matrices needed for ranking, or None."""
        try:
            user = self.store.read_user_header(path).user
            enrollment = self.read_enrollment(user)
        except NotEnrolledError:  # removed concurrently
            return None
        except SaysoError as error:
            log.warning("Warning: %s", error)
            return None
        if enrollment is None:
            return None
        vectors = {
            name: scorer.extract_model_vector(enrollment.matrices[name])
            for name, scorer in self._vector_scorers.items()
        }
        return user, replace(enrollment, matrices=vectors or enrollment.matrices)


@dataclass(frozen=True, eq=False)
class IndexSnapshot:
    """The users and models of a SpeakerIndex at one point in time."""

    bundle: Bundle
    vector_scorers: dict[str, _SpeakerVectorScorer]
    users: Sequence[str]
    models: Sequence[Enrollment]

    def find_nearest_users(self, batch: Batch, max_count: int) -> list[str]:
        """Return the `max_count` users nearest to the utterance in `batch`.

        Rank by speaker vectors, which need no alignment per passphrase, or by the full scores if the system has none.
        """
        if len(self.users) <= max_count:
            return list(self.users)
        if self.vector_scorers:
            raw_scores = [
                scorer.compute_scores(self._stacked_models[name], batch, self._claims)
                for name, scorer in self.vector_scorers.items()
            ]
            scores = np.sum([column / (column.std() + 1e-9) for column in raw_scores], axis=0)
        else:
            scores = self.bundle.policy.compute_scores(
                self.models, batch, TrialIndices.from_counts(len(self.models), 1), self._claims
            )
        return [self.users[index] for index in np.argsort(-scores, kind="stable")[:max_count]]

    @cached_property
    def _claims(self) -> Claims:
        return Claims.from_texts([model.phrase for model in self.models])

    @cached_property
    def _stacked_models(self) -> dict[str, Floats]:
        return {name: np.concatenate([model.matrices[name] for model in self.models]) for name in self.vector_scorers}


@dataclass(frozen=True)
class _SpeakerVectorScorer:
    scorer: NeuralScorer | VectorScorer

    def extract_model_vector(self, model: Floats) -> Floats:
        """Return the backend's columns of `model`, stacked for scoring."""
        backend = self.scorer.backend
        column_count = 1 + len(backend.mean if backend.lda_matrix is None else backend.lda_matrix)
        return backend.stack_models(
            [model[:, -column_count:] if isinstance(self.scorer, NeuralFormat1Scorer) else model[:, :column_count]]
        )

    def compute_scores(self, models: Floats, batch: Batch, claims: Claims) -> Floats:
        """Return the score of each of `models` against the single utterance in `batch`.

        Its vector is centered once per claimed phrase that has a phrase mean, and once for all other phrases.
        """
        scorer, backend = self.scorer, self.scorer.backend
        vector = (
            scorer.ensemble.forward(batch).speaker_statistics
            if isinstance(scorer, NeuralScorer)
            else scorer.encoder.extract_vectors(batch)
        )
        centering_phrases = Claims.from_texts([text if text in backend.phrase_means else "" for text in claims.texts])
        test_vectors = backend.transform(vector.repeat(len(centering_phrases.texts), axis=0), centering_phrases.texts)
        return backend.score_trials(
            models,
            test_vectors,
            TrialIndices(np.arange(len(models)), centering_phrases.text_indices[claims.text_indices]),
        )


def _has_text_independent_vector(scorer: Scorer) -> TypeGuard[NeuralScorer | VectorScorer]:
    """Return whether `scorer` extracts one vector per recording, independent of the claimed text."""
    if not isinstance(scorer, VectorScorer):
        return isinstance(scorer, NeuralScorer)
    background: BackgroundModel | None = getattr(scorer.encoder, "background", None)
    return background is None or not background.is_aligned
