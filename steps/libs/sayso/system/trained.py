"""The trained system, which enrolls models and scores trials for both the batch recipe and the verifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from sayso.augmentation.noises import list_noise_files, load_noises
from sayso.core.arrays import (
    Arrays,
    Bools,
    Floats,
    Ints,
    Ragged,
    TrialIndices,
    group_by_label,
    group_by_name,
    make_slices,
    renumber_labels,
)
from sayso.core.errors import SaysoError
from sayso.fusion.added_column import ADDED_WEIGHTS_KEY, ExtendedFusion
from sayso.fusion.model import Fusion
from sayso.io.lexicon import canonicalize_texts
from sayso.models.hmm.model import Alignment
from sayso.scorers.base import Scorer, ScoreSpec
from sayso.scorers.batch import EMISSIONS_CACHE_KEY, Batch, RecordingStreams, ScorerContext
from sayso.scorers.cohort import Cohort
from sayso.scorers.streams import extract_streams
from sayso.system.files import get_cohort_path, get_scorer_path, load_context, read_finite_arrays
from sayso.system.settings import SETTINGS_FILE, ScorerSpec, SystemSettings, load_settings

FLOOR_SCORE = -100.0  # minimum score, also assigned to a trial whose test cannot be scored
MODEL_BLOCK_SIZE = 640


@dataclass(frozen=True)
class Enrollment:
    phrase: str = field(repr=False)  # the passphrase common to all recordings; "" if there is none
    matrices: Arrays  # one model per scorer name, and NAME.znorm for a scorer with a cohort
    texts: Sequence[str] = field(default=(), repr=False)  # one transcript per recording


@dataclass(frozen=True)
class Claims:
    """The claimed text of each trial. With fixed passphrases, it is the phrase of the trial's model."""

    texts: Sequence[str]  # distinct
    text_indices: Ints  # (trials,)

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> Claims:
        return cls(*np.unique(np.array(texts, object), return_inverse=True))  # type: ignore[arg-type]

    def take(self, trials: Ints | Bools) -> Claims:
        return Claims(self.texts, self.text_indices[trials])

    def drop_unused_texts(self) -> Claims:
        """Return the same claims without the texts that no trial refers to."""
        used_indices, text_indices = renumber_labels(self.text_indices)
        return Claims([self.texts[index] for index in used_indices], text_indices.astype(np.int32))


@dataclass(frozen=True, eq=False)
class System:
    settings: SystemSettings
    context: ScorerContext
    scorers: dict[str, Scorer]
    cohorts: dict[str, Cohort]

    @classmethod
    def from_directory(
        cls, directory: Path, settings: SystemSettings | None = None, lexicon_path: Path | None = None
    ) -> System:
        """Load the system in `directory`. `lexicon_path` may add words whose pronunciations use the trained phones."""
        settings = settings or load_settings(str(directory.absolute() / SETTINGS_FILE))
        context = load_context(directory, settings, lexicon_path)
        scorers: dict[str, Scorer] = {}
        for name, spec in settings.scorers.items():
            dependencies = {dependency: scorers[dependency] for dependency in spec.settings.scorer_dependencies}
            scorers[name] = load_scorer(directory, name, spec, replace(context, scorers=dependencies))
        cohorts = {
            name: Cohort.from_arrays(spec.norm, scorers[name], read_finite_arrays(get_cohort_path(directory, name)))
            for name, spec in settings.scorers.items()
            if spec.norm is not None
        }
        return cls(settings, context, scorers, cohorts)

    @cached_property
    def score_specs(self) -> list[ScoreSpec]:
        """Return the spec of each column of `score_trials`, named SCORER.COLUMN."""
        return [
            ScoreSpec(f"{name}.{score_spec.name}", score_spec.role)
            for name, scorer in self.scorers.items()
            for score_spec in (self.cohorts[name].score_specs if name in self.cohorts else scorer.columns)
        ]

    def load_fusion(self, arrays: Arrays) -> Fusion:
        fusion_class = ExtendedFusion if ADDED_WEIGHTS_KEY in arrays else Fusion
        return fusion_class.from_arrays([score_spec.role for score_spec in self.score_specs], arrays)

    def resolve_text(self, text: str) -> str:
        """Return `text` in the canonical form of batches and claims. Raise SaysoError if the HMM cannot align it."""
        if (hmm := self.context.hmm) is None:
            return canonicalize_texts({"": text})[""] if self.settings.is_text_dependent else ""
        if resolved_text := hmm.lexicon.resolve_text(text):
            hmm.graph_compiler.compile_graph(resolved_text)  # raises SaysoError for a word with untrained phones
        return resolved_text

    def extract_batch(self, recordings: Sequence[Floats], text: str | Sequence[str] = "", copy_count: int = 0) -> Batch:
        """Return a batch of `recordings`, given at the system's sample rate. `text` is shared or one per recording."""
        sample_rate, front_ends = self.context.sample_rate, self.context.front_ends
        noises = load_noises(list_noise_files(self.settings.augment.noise_directory), sample_rate) if copy_count else []
        augmented_front_ends = {
            name: front_ends[name] for name in front_ends if not copy_count or name not in self._unaugmented_front_ends
        }
        streams = extract_streams(
            recordings,
            sample_rate,
            augmented_front_ends,
            copy_count if augmented_front_ends else 0,
            self.settings.augment,
            noises,
        )
        if unaugmented_front_ends := {
            name: front_ends[name] for name in front_ends if name not in augmented_front_ends
        }:
            streams |= extract_streams(recordings, sample_rate, unaugmented_front_ends)
        recording_streams = RecordingStreams(len(recordings), streams.__getitem__, copy_count)
        return Batch.from_recordings(
            self.context, recording_streams, [text] * len(recordings) if isinstance(text, str) else list(text)
        )

    @cached_property
    def _unaugmented_front_ends(self) -> set[str]:
        """Return the names of the front ends that are read only by scorers that enroll without augmented copies."""
        specs, augmented, unaugmented = self.settings.scorers, {self.context.hmm_features}, set[str]()
        for name, spec in specs.items():
            front_ends = (
                augmented if spec.settings.augment and self.scorers[name].is_enrollment_augmented else unaugmented
            )
            front_ends.update(
                *(specs[source].settings.front_end_names for source in (name, *spec.settings.scorer_dependencies))
            )
        return unaugmented - augmented

    def enroll_models(self, batch: Batch, model_rows: Sequence[Ints]) -> list[Enrollment | None]:
        """Return one enrollment per array of batch rows in `model_rows`, or None where no row is usable."""
        if self.context.hmm is not None:
            model_rows = [rows[batch.alignment.is_aligned[rows]] for rows in model_rows]
        models_by_scorer = {
            name: scorer.enroll_models(self.settings.scorers[name].settings.list_batch_versions(batch), model_rows)
            for name, scorer in self.scorers.items()
        }
        enrollments: list[Enrollment | None] = []
        for index, rows in enumerate(model_rows):
            matrices = {
                name: model
                for name, scorer_models in models_by_scorer.items()
                if (model := scorer_models[index]) is not None
            }
            texts = tuple(batch.phrases[row] for row in rows)
            phrase = texts[0] if len(set(texts)) == 1 else ""
            enrollments.append(Enrollment(phrase, matrices, texts) if len(matrices) == len(models_by_scorer) else None)
        self._add_cohort_stats([enrollment for enrollment in enrollments if enrollment is not None])
        return enrollments

    def score_trials(
        self,
        test_batch: Batch,
        fetch_enrollments: Callable[[Ints], Sequence[Enrollment]],
        trials: TrialIndices,
        claims: Claims,
    ) -> Floats:
        """Return the (trials, columns) raw scores, with NaN rows where the test cannot be scored.

        `fetch_enrollments` is called with at most MODEL_BLOCK_SIZE model indices at a time.
        """
        scores = np.full((len(trials), len(self.score_specs)), np.nan, np.float32)
        claim_groups = [
            (claims.texts[text_index], trial_rows, *renumber_labels(trials.test_indices[trial_rows]))
            for text_index, trial_rows in group_by_label(claims.text_indices)
        ]
        if sum(len(test_rows) for _, _, test_rows, _ in claim_groups) >= 2 * len(test_batch):
            test_batch = replace(test_batch, aligner=_align_with_shared_likelihoods)
        for text, trial_rows, test_rows, test_indices in claim_groups:
            batch = test_batch.select_with_phrase(test_rows, text)
            is_usable, statistics = self.extract_statistics(batch)
            trial_rows = trial_rows[is_usable[test_indices]]
            test_indices = (np.cumsum(is_usable) - 1)[test_indices[is_usable[test_indices]]]
            if len(trial_rows):
                claim_trials = TrialIndices(trials.model_indices[trial_rows], test_indices)
                scores[trial_rows] = self._score_claim(statistics, fetch_enrollments, claim_trials, text)
        scores[~np.isfinite(scores).all(axis=1)] = np.nan  # so that a trial with any non-finite score is rejected
        return scores

    def _add_cohort_stats(self, enrollments: list[Enrollment]) -> None:
        for name, cohort in self.cohorts.items():
            for phrase, indices in group_by_name([enrollment.phrase for enrollment in enrollments]).items():
                stats = cohort.compute_model_stats([enrollments[index].matrices[name] for index in indices], phrase)
                for index, model_stats in zip(indices, stats):
                    enrollments[index].matrices[f"{name}.znorm"] = model_stats.astype(np.float32)

    def _raise_if_passphrase_required(self) -> None:
        for name, scorer in self.scorers.items():
            if scorer.needs_passphrase:
                raise SaysoError(
                    f"Scorer '{name}' supports only a model's own passphrase, but a trial claims a different text. "
                    "Correct the claim, or remove the scorer."
                )

    def extract_statistics(self, batch: Batch) -> tuple[Bools, dict[str, Ragged]]:
        """Return a mask of the recordings that all scorers can use, and their statistics by scorer name."""
        is_usable = np.ones(len(batch), bool)
        if self.context.hmm is not None:
            is_usable = batch.alignment.transition_ids.with_data(batch.alignment.is_speech).compute_sums() > 0
        if not is_usable.any():
            return is_usable, {}
        statistics = {name: scorer.observe(batch) for name, scorer in self.scorers.items()}
        for rows in statistics.values():
            is_usable &= rows.lengths > 0
        return is_usable, {name: rows.take(np.flatnonzero(is_usable)) for name, rows in statistics.items()}

    def _score_claim(
        self,
        statistics: dict[str, Ragged],
        fetch_enrollments: Callable[[Ints], Sequence[Enrollment]],
        trials: TrialIndices,
        phrase: str,
    ) -> Floats:
        test_stats = {
            name: cohort.compute_test_stats(statistics[name], phrase) for name, cohort in self.cohorts.items()
        }
        used_models, model_indices = renumber_labels(trials.model_indices)
        scores = np.empty((len(trials), len(self.score_specs)), np.float32)
        model_blocks = make_slices(len(used_models), MODEL_BLOCK_SIZE)
        for block_index, trial_rows in group_by_label(model_indices // MODEL_BLOCK_SIZE):
            enrollments = fetch_enrollments(used_models[model_blocks[block_index]])
            if any(enrollment.phrase != phrase for enrollment in enrollments):
                self._raise_if_passphrase_required()
            used_tests, test_indices = renumber_labels(trials.test_indices[trial_rows])
            block_trials, scorer_outputs = TrialIndices(model_indices[trial_rows] % MODEL_BLOCK_SIZE, test_indices), []
            for name, scorer in self.scorers.items():
                stacked_models = scorer.stack([enrollment.matrices[name] for enrollment in enrollments], phrase)
                raw_scores = scorer.score(stacked_models, statistics[name].take(used_tests), block_trials, phrase)
                if name in self.cohorts:
                    model_stats = np.stack([enrollment.matrices[f"{name}.znorm"] for enrollment in enrollments])
                    raw_scores = self.cohorts[name].normalize_scores(
                        raw_scores, model_stats[block_trials.model_indices], test_stats[name][used_tests][test_indices]
                    )
                scorer_outputs.append(raw_scores)
            scores[trial_rows] = np.hstack(scorer_outputs)
        return scores


def _align_with_shared_likelihoods(batch: Batch) -> Alignment:
    """Return the alignment of `batch` to its single phrase, caching the emissions for other claims."""
    hmm, frames = batch.context.hmm, batch.full_batch.get_features(batch.context.hmm_features)
    assert hmm is not None
    beam = batch.context.beam
    emissions = batch.recordings.get_or_compute(
        (EMISSIONS_CACHE_KEY, beam), lambda: hmm.make_emissions(frames.data, beam)
    )
    starts, lengths = frames.start_offsets[batch.recording_indices], frames.lengths[batch.recording_indices]
    return hmm.align_emissions(emissions, starts, lengths, batch.phrases[0], beam)


def load_scorer(directory: Path, name: str, spec: ScorerSpec, context: ScorerContext) -> Scorer:
    return spec.scorer_class.from_arrays(spec.settings, context, read_finite_arrays(get_scorer_path(directory, name)))


def has_valid_scores(raw_scores: Floats) -> Bools:
    """Return whether each row of `raw_scores`, the output of `System.score_trials`, was scored."""
    return ~np.isnan(raw_scores[:, 0])


def compute_final_scores(raw_scores: Floats, fuse: Callable[[Floats], Floats] | None = None) -> Floats:
    """Return one finite score per trial: `fuse(raw_scores)` or the only column, and FLOOR_SCORE if unscored."""
    is_scored = has_valid_scores(raw_scores)
    scores = np.full(len(raw_scores), FLOOR_SCORE)
    if is_scored.any():
        scores[is_scored] = raw_scores[is_scored, 0] if fuse is None else fuse(raw_scores[is_scored])
    return np.where(np.isfinite(scores), np.maximum(scores, FLOOR_SCORE), FLOOR_SCORE)
