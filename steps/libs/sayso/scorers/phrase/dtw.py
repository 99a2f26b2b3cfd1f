"""Phrase verification by dynamic time warping (DTW) of the test to each enrollment recording, or template.

It needs no transcript, so a passphrase may be in any language. Each frame has several feature views, each a unit
vector. One warping path aligns all views. The columns are the mean and the worst-window distance along that path.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from sayso.core.arrays import Arrays, Floats, Ints, Ragged, TrialIndices, group_by_label, make_slices, subsample_evenly
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import keyed_field
from sayso.features.frontend import Fbank, make_dct_matrix
from sayso.models.dtw import find_warping_paths
from sayso.models.nnet.inputs import SILENCE_STATE, compute_network_input
from sayso.models.nnet.network import STRIDE
from sayso.models.subspaces import normalize_length
from sayso.scorers.base import Scorer, ScorerSettings, ScoreSpec
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.speaker.neural import NetworkEnsemble
from sayso.scorers.training_set import TrainingSet

WORD_VIEWS = ("states", "cepstra")  # network posteriors, and language-independent coarse cepstra
VIEWS = (*WORD_VIEWS, "timbre")  # fine cepstra with the long-term spectrum, for frame-level speaker comparison
COARSE_CEPSTRUM_COUNT, FINE_CEPSTRUM_COUNT = 14, 40
MAX_SILENCE_POSTERIOR = 0.4  # frames above this are dropped, so that pauses do not affect the score
OFF_DIAGONAL_PENALTY = 0.1  # cosine distance added for each non-diagonal step
WINDOW_STEPS = 6  # path steps: 120 ms of each recording, or about one phone
MAX_FRAMES = 500  # 20 s of speech; DTW cost is quadratic in the length
MAX_TEMPLATES = 6
MAX_BLOCK_ELEMENTS = 1 << 19
MAX_TRAINING_FRAMES = 400_000


@dataclass(frozen=True)
class DtwScorerSettings(ScorerSettings):
    features: str = "fbank"  # for the coarse cepstra
    timbre_features: str = "fbank"
    neural_scorer_name: str = keyed_field("networks", "neural")  # the scorer whose networks it reads
    augment: bool = False

    @property
    def front_end_names(self) -> tuple[str, ...]:
        return (self.features, self.timbre_features)

    @property
    def scorer_dependencies(self) -> Mapping[str, str]:
        return {self.neural_scorer_name: "neural"}


class _Templates(NamedTuple):
    frames: Ragged  # one entry per template, for all models
    template_indices_by_model: Ragged  # indices into `frames`
    measures: Floats  # (models, views + 2)


@dataclass(frozen=True, eq=False)
class DtwScorer(Scorer[DtwScorerSettings]):
    Settings = DtwScorerSettings
    needs_passphrase = True

    settings: DtwScorerSettings
    ensemble: NetworkEnsemble
    projections: Arrays  # for each view but the first, (1 + inputs, outputs): an offset, then a matrix

    @property
    def columns(self) -> Sequence[ScoreSpec]:
        phrase_names = [*WORD_VIEWS, *(f"worst_{view}" for view in WORD_VIEWS)]
        quality_names = [*(f"own_{view}" for view in VIEWS), "length", "few"]
        return [
            *(ScoreSpec(name, "phrase") for name in phrase_names),
            ScoreSpec("timbre"),
            *(ScoreSpec(name, "quality") for name in quality_names),
        ]

    @classmethod
    def train(cls, settings: DtwScorerSettings, context: ScorerContext, training_set: TrainingSet) -> DtwScorer:
        for name in settings.front_end_names:
            if not isinstance(front_end := context.front_ends[name], Fbank) or front_end.filters < FINE_CEPSTRUM_COUNT:
                raise SaysoError(
                    f"A dtw scorer requires at least {FINE_CEPSTRUM_COUNT} log filterbanks from front end '{name}'. "
                    f"Set `kind: fbank` and `filters` >= {FINE_CEPSTRUM_COUNT} on it."
                )
        shard_views = training_set.map(
            _extract_speech_views,
            cls.from_arrays(settings, context, {}),
            shards=training_set.select_shards(MAX_TRAINING_FRAMES),
        )
        _, cepstra, timbre = (Ragged.from_concatenation(view_shards).data for view_shards in zip(*shard_views))
        projections = {
            "cepstra": _fit_whitening(cepstra, power=0.7),  # full whitening would mostly amplify noise
            "timbre": _fit_whitening(timbre),
        }
        return cls.from_arrays(settings, context, projections)

    @classmethod
    def from_arrays(cls, settings: DtwScorerSettings, context: ScorerContext, arrays: Arrays) -> DtwScorer:
        return cls(settings, context.scorers[settings.neural_scorer_name].ensemble, arrays)

    def arrays(self) -> Arrays:
        return self.projections

    def observe(self, batch: Batch) -> Ragged:
        """Return one row of concatenated views per 40 ms of speech, or no rows for a recording above MAX_FRAMES."""
        states, *cepstral_views = _extract_speech_views(batch, self)
        projections = (self.projections[view] for view in VIEWS[1:])
        views = [
            states.data,
            *(view.data @ projection[1:] + projection[0] for view, projection in zip(cepstral_views, projections)),
        ]
        frames = states.with_data(np.hstack([normalize_length(view) for view in views]))
        return frames.filter_rows((frames.lengths <= MAX_FRAMES)[frames.row_ids])

    def enroll(self, statistics: Ragged, phrase: str) -> Floats:
        """Return a header row of quality measures, then the template frames, with the template index in column 0."""
        templates = statistics.take(np.array(subsample_evenly(range(len(statistics)), MAX_TEMPLATES)))
        # A single template has zero distance, which gives it the strictest scoring.
        template_distances: Floats = np.zeros(len(VIEWS))
        if len(templates) > 1:
            template_pairs = TrialIndices(*np.array(list(combinations(range(len(templates)), 2))).T)
            template_distances = self._compute_distances(templates, templates, template_pairs)[:, : len(VIEWS)].mean(
                axis=0
            )
        header = np.zeros((1, 1 + templates.data.shape[1]))
        header[0, 1 : len(VIEWS) + 3] = [*template_distances, np.log(templates.lengths).mean(), 1 / len(templates)]
        return np.vstack([header, np.column_stack([templates.row_ids, templates.data])])

    def stack(self, models: Sequence[Floats], phrase: str) -> Any:
        lengths = Ragged.from_arrays([np.bincount(model[1:, 0].astype(np.intp)) for model in models])
        frames = Ragged(np.concatenate([model[1:, 1:] for model in models]), lengths.data)
        measures = np.array([model[0, 1 : len(VIEWS) + 3] for model in models])
        return _Templates(frames, lengths.with_data(np.arange(len(frames))), measures)

    def score(self, models: Any, tests: Ragged, trials: TrialIndices, phrase: str) -> Floats:
        """Return the trial scores. Distances are averaged over the nearest half of the templates, for robustness."""
        trial_templates = models.template_indices_by_model.take(trials.model_indices)
        distances = self._compute_distances(
            models.frames, tests, TrialIndices(trial_templates.data, trials.test_indices[trial_templates.row_ids])
        )
        nearest_means = np.empty((len(trials), distances.shape[1]), np.float32)
        for template_count, trial_rows in group_by_label(trial_templates.lengths):
            group_distances = distances[trial_templates.get_row_indices(trial_rows).data].reshape(
                len(trial_rows), template_count, -1
            )
            nearest_means[trial_rows] = np.sort(group_distances, axis=1)[:, : (template_count + 1) // 2].mean(axis=1)
        means, timbre, worst = np.hsplit(-nearest_means, [len(WORD_VIEWS), len(VIEWS)])
        return np.hstack([means, worst, timbre, models.measures[trials.model_indices]])

    def _compute_distances(self, templates: Ragged, tests: Ragged, trials: TrialIndices) -> Floats:
        """Return, per trial, the mean distance of each view, then the worst-window distance of each word view."""
        template_lengths, test_lengths = templates.lengths[trials.model_indices], tests.lengths[trials.test_indices]
        distances = np.empty((len(trials), len(VIEWS) + len(WORD_VIEWS)), np.float32)
        for block in _make_trial_blocks(template_lengths, test_lengths):
            template_frames = _pad_recordings(templates, trials.model_indices[block])
            test_frames = _pad_recordings(tests, trials.test_indices[block]).swapaxes(1, 2)
            distance_matrices = [
                (1 - template_frames[:, :, view] @ test_frames[:, view]).transpose(1, 2, 0)
                for view in self._view_slices
            ]
            costs = np.ascontiguousarray(sum(distance_matrices[: len(WORD_VIEWS)]))
            paths = find_warping_paths(costs, template_lengths[block], test_lengths[block], OFF_DIAGONAL_PENALTY)
            path_distances = [np.maximum(paths.gather_values(matrix), 0) for matrix in distance_matrices]
            worst = [
                paths.compute_max_window_mean(values, WINDOW_STEPS) for values in path_distances[: len(WORD_VIEWS)]
            ]
            distances[block] = np.column_stack([*map(paths.compute_mean, path_distances), *worst])
        return distances

    @cached_property
    def _view_slices(self) -> list[slice]:
        """Return the column slice of each view in a frame row."""
        widths = [self.projections[view].shape[1] for view in VIEWS[1:]]
        ends = np.cumsum([0, len(self.ensemble.networks[0].weights["states.bias"]), *widths]).tolist()
        return list(map(slice, ends, ends[1:]))


def _extract_speech_views(batch: Batch, scorer: DtwScorer) -> list[Ragged]:
    """Return the unprojected views of the speech frames. Each recording retains at least its most speech-like frame."""
    outputs, settings = scorer.ensemble.forward(batch), scorer.settings
    # The cosine of square-root posteriors is the Bhattacharyya coefficient.
    root_posteriors = outputs.state_log_posteriors.with_data(
        normalize_length(np.exp(outputs.state_log_posteriors.data / 2))
    )
    silence_posteriors = root_posteriors.data[:, SILENCE_STATE] ** 2
    min_silence_posteriors = np.array(
        [posteriors.min(initial=1) for posteriors in root_posteriors.with_data(silence_posteriors)]
    )
    is_speech = silence_posteriors <= np.maximum(min_silence_posteriors, MAX_SILENCE_POSTERIOR)[root_posteriors.row_ids]
    cepstra = _compute_cepstra(batch.get_static_features(settings.features), COARSE_CEPSTRUM_COUNT).filter_rows(
        is_speech
    )
    return [
        root_posteriors.filter_rows(is_speech),
        cepstra.with_data(cepstra.data - cepstra.compute_means()[cepstra.row_ids]),
        _compute_cepstra(batch.get_static_features(settings.timbre_features), FINE_CEPSTRUM_COUNT).filter_rows(
            is_speech
        ),
    ]


def _compute_cepstra(log_powers: Ragged, cepstrum_count: int) -> Ragged:
    """Return cepstra at the network frame rate, using the network input floor to mask differences in room noise."""
    basis, cepstra = make_dct_matrix(log_powers.data.shape[1], cepstrum_count, 0), []
    for recording in log_powers:
        step_count = -(-len(recording) // STRIDE)
        normalized = compute_network_input(
            np.exp(recording[np.minimum(np.arange(step_count * STRIDE), len(recording) - 1)])[None]
        )
        cepstra.append(normalized.reshape(step_count, STRIDE, -1).mean(axis=1) @ basis)
    return Ragged.from_arrays(cepstra)


def _make_trial_blocks(template_lengths: Ints, test_lengths: Ints) -> list[Ints]:
    """Return blocks of trial indices with similar lengths, to minimize padding, of about MAX_BLOCK_ELEMENTS at most."""
    template_buckets, test_buckets = (
        np.log2(np.maximum(sizes, 8)) * 2 // 1 for sizes in (template_lengths, test_lengths)
    )
    sizes = (template_buckets * 32 + test_buckets).astype(np.intp) * (
        template_lengths @ test_lengths > MAX_BLOCK_ELEMENTS // 16
    )
    return [
        trial_rows[block]
        for _, trial_rows in group_by_label(sizes)
        for block in make_slices(
            len(trial_rows),
            MAX_BLOCK_ELEMENTS // max(template_lengths[trial_rows].max() * test_lengths[trial_rows].max(), 256),
        )
    ]


def _pad_recordings(recordings: Ragged, indices: Ints) -> Floats:
    """Return (indices, frames, width) features, padded by repeating the last frame. No path enters the padding."""
    lengths = recordings.lengths[indices, None]
    return recordings.data[recordings.start_offsets[indices, None] + np.minimum(np.arange(lengths.max()), lengths - 1)]


def _fit_whitening(rows: Floats, power: float = 1.0) -> Floats:
    """Return the whitening transform of `rows`: an offset row, then the matrix. `power` < 1 whitens partially."""
    variances, eigenvectors = np.linalg.eigh(np.cov(rows.T))
    matrix = eigenvectors / (variances + 1e-4 * variances[-1]) ** (power / 2)
    return np.vstack([-rows.mean(axis=0) @ matrix, matrix]).astype(np.float32)
