"""The neural scorer of format 1 bundles, whose fusion reads three phrase-level scores. Never change its behavior."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sayso.core.arrays import Floats, Ragged, TrialIndices, group_by_label
from sayso.models.nnet.inference import compute_speech_log_weights
from sayso.models.nnet.inputs import SILENCE_STATE
from sayso.models.nnet.layers import compute_log_softmax
from sayso.models.nnet.network import STRIDE, Network
from sayso.models.subspaces import compute_trial_dot_products, normalize_length
from sayso.scorers.base import ScoreSpec
from sayso.scorers.batch import Batch
from sayso.scorers.speaker.neural import NeuralScorer

PHRASE_SCALE = 12.0
MATCH_SCALE, MATCH_OFFSET = 20.0, 0.5
PATH_SCALE, PATH_OFFSET = 8.0, -1.5
TYPICAL_PATH_SCORE = -0.9  # for a correct utterance of a training phrase
UNSEEN_PHRASE_PENALTY = 7.0  # `match` exceeds `choice` by about 5, and by more for a phrase unseen in training
MIN_PATH_STEP_GOP = -6.0  # limits the effect of a single frame on the path score
PATH_TOLERANCE_FRAMES = 2  # allowed difference between the HMM's and the network's boundaries


class NeuralFormat1Scorer(NeuralScorer):
    needs_passphrase = True

    @property
    def columns(self) -> Sequence[ScoreSpec]:
        return [
            ScoreSpec("voice"),
            ScoreSpec("match", "phrase"),
            ScoreSpec("choice", "phrase"),
            ScoreSpec("path", "phrase"),
        ]

    def observe(self, batch: Batch) -> Ragged:
        """Return one row of [path score, phrase vector, speaker vector] per utterance of `batch`."""
        outputs = self.ensemble.forward(batch)
        labels = batch.alignment.transition_ids.with_data(self.pdf_labels[batch.alignment.pdf_ids])
        speaker_vectors = self.backend.transform(outputs.speaker_statistics, batch.phrases)
        phrase_vectors = batch.get_or_compute_shared((self, "phrases"), self._extract_phrase_vectors).data
        return Ragged.from_vectors(
            np.column_stack(
                [compute_path_scores(outputs.state_log_posteriors, labels), phrase_vectors, speaker_vectors]
            )
        )

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        """Return one row of [mean path score, phrase vector, speaker model] for the enrollment `statistics`."""
        path_scores, phrase_vectors, speaker_vectors = self._split_columns(statistics.data)
        return np.hstack(
            [
                [[path_scores.mean()]],
                normalize_length(phrase_vectors.mean(axis=0)[None]),
                self.backend.enroll_model(speaker_vectors),
            ]
        )

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        path_scores, phrase_vectors, speaker_vectors = self._split_columns(np.concatenate(models))
        return path_scores, phrase_vectors, self.backend.stack_models([speaker_vectors])

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        model_path_scores, model_phrase_vectors, speaker_models = models
        path_scores, phrase_vectors, speaker_vectors = self._split_columns(tests.data)
        match_scores = MATCH_SCALE * (
            compute_trial_dot_products(model_phrase_vectors, phrase_vectors, trials) - MATCH_OFFSET
        )
        if phrase in self.phrase_labels:
            choice_scores = self._compute_phrase_log_odds(phrase_vectors, self.phrase_labels[phrase])[
                trials.test_indices
            ]
            trial_path_scores = path_scores[trials.test_indices]
        else:  # the networks model an unseen phrase poorly, so the enrollment's path score is the reference
            choice_scores = match_scores - UNSEEN_PHRASE_PENALTY
            trial_path_scores = np.minimum(
                path_scores[trials.test_indices]
                + np.maximum(TYPICAL_PATH_SCORE - model_path_scores[trials.model_indices], 0),
                0,
            )
        speaker_scores = self.backend.score_trials(speaker_models, speaker_vectors, trials)
        return np.column_stack(
            [speaker_scores, match_scores, choice_scores, PATH_SCALE * (trial_path_scores - PATH_OFFSET)]
        )

    def _extract_phrase_vectors(self, batch: Batch) -> Ragged:
        """Return one phrase vector per utterance of `batch`. Each network pools with its own speech posteriors."""
        networks = self.ensemble.networks
        vectors = np.zeros((len(batch), self.ensemble.phrase_centers.shape[1]), np.float32)
        activations = self.ensemble.forward(batch).hidden_activations
        for step_count, utterance_indices in group_by_label(activations.lengths):
            if step_count:
                hidden = activations.take(utterance_indices).data.reshape(len(utterance_indices), step_count, -1)
                network_vectors = map(_compute_phrase_vectors, networks, np.split(hidden, len(networks), axis=2))
                vectors[utterance_indices] = normalize_length(np.hstack(list(network_vectors)))
        return Ragged.from_vectors(vectors)

    def _compute_phrase_log_odds(self, phrase_vectors: Floats, label: int) -> Floats:
        """Return the log odds of training phrase `label` against all other phrases and the no-phrase class."""
        logits = PHRASE_SCALE * phrase_vectors @ self.ensemble.phrase_centers.T
        return logits[:, label] - np.log(np.exp(np.delete(logits, label, axis=1)).sum(axis=1))

    def _split_columns(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        end = 1 + self.ensemble.phrase_centers.shape[1]
        return rows[:, 0], rows[:, 1:end], rows[:, end:]


def _compute_phrase_vectors(network: Network, hidden: Floats) -> Floats:
    silence_log_posteriors = compute_log_softmax(network.compute_state_logits(hidden))[:, SILENCE_STATE].reshape(
        len(hidden), -1
    )
    return normalize_length(
        network.compute_embedding(
            "phrase",
            network.compute_pooled_statistics("phrase", hidden, compute_speech_log_weights(silence_log_posteriors)),
        )
    )


def compute_path_scores(log_posteriors: Ragged, labels: Ragged) -> Floats:
    """Return each utterance's mean log posterior of the aligned `labels`, relative to that of the best state.

    Steps that are silence in both `labels` and `log_posteriors` are not counted. Speech aligned to silence is counted.
    """
    row_ids, step_indices = log_posteriors.row_ids, np.arange(len(log_posteriors.data))
    frame_indices = STRIDE * (step_indices - log_posteriors.start_offsets[row_ids])[:, None] + np.arange(
        -PATH_TOLERANCE_FRAMES, STRIDE + PATH_TOLERANCE_FRAMES
    )
    claimed_states = labels.data[
        labels.start_offsets[row_ids, None] + frame_indices.clip(0, labels.lengths[row_ids, None] - 1)
    ]
    best_states = log_posteriors.data.argmax(axis=1)
    gop = (
        log_posteriors.data[step_indices[:, None], claimed_states].max(axis=1)
        - log_posteriors.data[step_indices, best_states]
    )
    is_speech = (best_states != SILENCE_STATE) | (claimed_states != SILENCE_STATE).all(axis=1)
    # One step with the minimum GOP is added per utterance, so that an utterance without speech gets the minimum score.
    totals = log_posteriors.with_data(np.maximum(gop, MIN_PATH_STEP_GOP)).compute_sums() + MIN_PATH_STEP_GOP
    return (totals / (log_posteriors.with_data(is_speech).compute_sums() + 1)).astype(np.float32)
