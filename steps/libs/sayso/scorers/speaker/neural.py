"""Speaker scores from small networks trained on the corpus. `phrase.words` uses the same networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sayso.core.arrays import (
    Arrays,
    Floats,
    Ints,
    Ragged,
    TrialIndices,
    add_index_prefixes,
    add_key_prefix,
    select_by_prefix,
)
from sayso.models.nnet.inference import NetworkOutputs, run_forward_pass
from sayso.models.nnet.inputs import IMPOSTOR_VTLP_FACTORS, apply_vtlp
from sayso.models.nnet.layers import pool_rows
from sayso.models.nnet.network import Network
from sayso.models.subspaces import normalize_length
from sayso.models.vector_backend import VectorBackend
from sayso.scorers.base import Scorer, ScoreSpec
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.speaker.network_settings import NetworkSettings, compute_band_centers
from sayso.scorers.speaker.vector import VectorScorerSettings, train_backend
from sayso.scorers.training_set import TrainingSet


@dataclass(frozen=True)
class NeuralScorerSettings(NetworkSettings, VectorScorerSettings):
    """Settings of the networks and of their back end."""


@dataclass(frozen=True, eq=False)
class NetworkEnsemble:
    """One network per front end. Their vectors are concatenated, and their posteriors are averaged."""

    front_end_names: Sequence[str]
    networks: Sequence[Network]

    def forward(self, batch: Batch) -> NetworkOutputs:
        """Return the network outputs for the recordings in `batch`."""
        speaker_statistics, log_posteriors, hidden = self.forward_full_batch(batch)
        return NetworkOutputs(
            speaker_statistics[batch.recording_indices],
            log_posteriors.take(batch.recording_indices),
            hidden.take(batch.recording_indices),
        )

    def forward_full_batch(self, batch: Batch) -> NetworkOutputs:
        """Return the network outputs for `batch.full_batch`, cached for all claims."""
        return batch.recordings.get_or_compute((self, batch.copy_index), lambda: self._run_networks(batch.full_batch))

    def extract_vectors(self, batch: Batch) -> Floats:
        """Return the uncached speaker statistics of each recording, for back-end training."""
        return np.hstack(
            [
                outputs.speaker_statistics
                for outputs in map(
                    run_forward_pass, self.networks, map(batch.get_static_features, self.front_end_names)
                )
            ]
        )

    def extract_vtlp_vectors(self, batch: Batch) -> list[Floats]:
        """Return the speaker statistics for each of IMPOSTOR_VTLP_FACTORS, which simulate same-channel impostors."""
        return [
            batch.get_or_compute_shared((self, factor), partial(self._compute_vtlp_vectors, factor)).data
            for factor in IMPOSTOR_VTLP_FACTORS
        ]

    def compute_phrase_activations(self, hidden: Floats) -> list[tuple[Floats, Floats]]:
        """Return each network's phrase-branch activations and attention logits for (steps, hidden_width) `hidden`."""
        network_inputs = zip(self.networks, np.split(hidden, len(self.networks), axis=1))
        layers = [network.compute_branch_frames("phrase", activations) for network, activations in network_inputs]
        return [(layer, layer @ network.weights["phrase.attention"]) for network, layer in zip(self.networks, layers)]

    def compute_phrase_embeddings(self, activations: Sequence[tuple[Floats, Floats]], step_indices: Ints) -> Floats:
        """Return a unit embedding per row of the (segments, points) `step_indices` into the phrase `activations`."""
        pooled = (pool_rows(layer, step_indices, attention[step_indices])[0] for layer, attention in activations)
        vectors = [
            network.compute_embedding("phrase", statistics) for network, statistics in zip(self.networks, pooled)
        ]
        return normalize_length(np.hstack([normalize_length(vector) for vector in vectors]))

    @property
    def hidden_width(self) -> int:
        return sum(len(network.weights["states.output"]) for network in self.networks)

    @cached_property
    def phrase_centers(self) -> Floats:
        """Return the (phrase labels, dimension) centers. A dot product with an embedding is the mean cosine."""
        return normalize_length(
            np.hstack([normalize_length(network.weights["phrase.centres"].copy()) for network in self.networks])
        )

    def _run_networks(self, batch: Batch) -> NetworkOutputs:
        speaker_statistics, log_posteriors, hidden = zip(
            *map(run_forward_pass, self.networks, map(batch.get_static_features, self.front_end_names))
        )
        mean_log_posteriors = log_posteriors[0].with_data(
            sum(output.data for output in log_posteriors) / len(log_posteriors)
        )
        return NetworkOutputs(
            np.hstack(speaker_statistics),
            mean_log_posteriors,
            hidden[0].with_data(np.hstack([output.data for output in hidden])),
        )

    def _compute_vtlp_vectors(self, factor: float, batch: Batch) -> Ragged:
        warped_features = (
            apply_vtlp(batch.get_static_features(name), compute_band_centers(batch.context, name), factor)
            for name in self.front_end_names
        )
        return Ragged.from_vectors(
            np.hstack([outputs.speaker_statistics for outputs in map(run_forward_pass, self.networks, warped_features)])
        )


@dataclass(frozen=True, eq=False)
class NeuralScorer(Scorer[NeuralScorerSettings]):
    Settings = NeuralScorerSettings
    is_enrollment_augmented = False

    ensemble: NetworkEnsemble
    backend: VectorBackend
    phrase_labels: dict[str, int]  # the label of each training phrase
    pdf_labels: Ints  # the label of each of the HMM's pdfs
    has_agreement_scores: bool  # whether models include the enrollment similarity and the VTLP impostor score

    @property
    def columns(self) -> Sequence[ScoreSpec]:
        return [
            ScoreSpec("voice"),
            *[ScoreSpec("agreement", "quality"), ScoreSpec("disguise", "quality")] * self.has_agreement_scores,
        ]

    @classmethod
    def train(cls, settings: NeuralScorerSettings, context: ScorerContext, training_set: TrainingSet) -> NeuralScorer:
        from sayso.training.networks import train_networks

        networks, plan = train_networks(settings, context, training_set, context.require_hmm("neural"))
        ensemble = NetworkEnsemble(settings.front_end_names, networks)
        return cls(
            ensemble,
            train_backend(settings, ensemble, training_set),
            plan.phrase_labels,
            plan.pdf_labels,
            settings.agreement,
        )

    @classmethod
    def from_arrays(cls, settings: NeuralScorerSettings, context: ScorerContext, arrays: Arrays) -> NeuralScorer:
        networks = [
            Network.from_arrays(select_by_prefix(arrays, f"{index}/")) for index in range(len(settings.front_end_names))
        ]
        phrase_labels = {phrase: int(label[0]) for phrase, label in select_by_prefix(arrays, "label of ").items()}
        ensemble = NetworkEnsemble(settings.front_end_names, networks)
        return cls(ensemble, VectorBackend.from_arrays(arrays), phrase_labels, arrays["states"], settings.agreement)

    def arrays(self) -> Arrays:
        labels = {phrase: np.array([label], np.int32) for phrase, label in self.phrase_labels.items()}
        networks = add_index_prefixes([network.to_arrays() for network in self.ensemble.networks])
        return {
            **networks,
            **self.backend.to_arrays(),
            **add_key_prefix("label of ", labels),
            "states": self.pdf_labels,
        }

    def observe(self, batch: Batch) -> Ragged:
        speaker_statistics = self.ensemble.forward_full_batch(batch).speaker_statistics[batch.recording_indices]
        return Ragged.from_vectors(self.backend.transform(speaker_statistics, batch.phrases))

    def enroll_models(self, batch_versions: Sequence[Batch], model_rows: Sequence[Ints]) -> list[Floats | None]:
        """Return one model per array in `model_rows`, from the original recordings only.

        The networks and the back end are already channel-invariant, so augmented copies would only add noise.
        """
        models, batch = super().enroll_models(batch_versions[:1], model_rows), batch_versions[0]
        if not self.has_agreement_scores:
            return models
        vtlp_vectors = [
            self.backend.transform(vectors, batch.phrases) for vectors in self.ensemble.extract_vtlp_vectors(batch)
        ]
        for index, (model, rows) in enumerate(zip(models, model_rows)):
            if model is not None:
                vtlp_impostor_score = np.mean(
                    [vectors[rows] @ normalize_length(model[:, 1:].copy()).T for vectors in vtlp_vectors]
                )
                measures = [[self.backend.compute_enrollment_similarity([model])[0], vtlp_impostor_score]]
                models[index] = np.hstack([model, measures], dtype=np.float32)
        return models

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        return self.backend.enroll_model(statistics.data)

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        speaker_models, measures = np.hsplit(
            np.concatenate(models), [models[0].shape[1] - 2 * self.has_agreement_scores]
        )
        return self.backend.stack_models([speaker_models]), measures

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        speaker_models, measures = models
        return np.column_stack(
            [self.backend.score_trials(speaker_models, tests.data, trials), measures[trials.model_indices]]
        )
