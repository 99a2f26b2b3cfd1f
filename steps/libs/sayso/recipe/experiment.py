"""The settings, data and directory of a run, and the inputs, outputs and dependencies of each of its artifacts.

Each class extends the previous one: feature extraction, scoring with a trained system, reporting, and training.
"""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sayso.augmentation.noises import list_noise_files
from sayso.core.executors import Workers
from sayso.features.frontend import ArchiveFrontEnd, FrontEnd, OnnxFrontEnd
from sayso.io.fingerprints import compute_file_checksum, get_file_stamps
from sayso.io.lexicon import Lexicon
from sayso.io.tables import read_table
from sayso.recipe.cache.artifact import Artifact, compute_digest, get_archive_patterns
from sayso.recipe.cache.code_fingerprint import fingerprint_class, fingerprint_module
from sayso.recipe.data import DataSplit, TrialSet, fingerprint_entries
from sayso.recipe.stages import STAGE_MODULE_NAMES
from sayso.recipe.storage.audio import FeatureExtractor
from sayso.recipe.storage.features import StoredFeatures, get_feature_directory
from sayso.report.inputs import read_note
from sayso.system.files import (
    FUSION_FILE,
    FUSION_SELECTION_FILE,
    FUSION_STAGE_FILES,
    HMM_FILES,
    UBM_FILE,
    get_cohort_path,
    get_scorer_path,
    list_trained_files,
)
from sayso.system.settings import SystemSettings


@dataclass(eq=False)
class FeatureJob:
    output_directory: Path  # EXP/NAME
    settings: SystemSettings
    _: KW_ONLY
    workers: Workers = field(default_factory=Workers)
    _stream_fingerprints: dict[tuple[str, str], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Read the source now: a file that is edited during the run no longer matches the code that was imported.
        self._stage_code_fingerprints = {
            stage_number: fingerprint_module(name) for stage_number, name in STAGE_MODULE_NAMES.items()
        }
        self._scorer_code_fingerprints = {
            name: fingerprint_class(spec.scorer_class) for name, spec in self.settings.scorers.items()
        }

    def get_copy_count(self, split: DataSplit) -> int:
        """Return the number of augmented copies per recording of `split`; 0 if it has no audio."""
        copy_count_by_role = {
            "train": self.settings.augment.train_copies,
            "enroll": self.settings.augment.enroll_copies,
        }
        is_augmented = any(spec.settings.augment for spec in self.settings.scorers.values())
        return copy_count_by_role.get(split.role, 0) if is_augmented and split.data.audio is not None else 0

    def make_extractor(self, split: DataSplit) -> FeatureExtractor | None:
        """Return a feature extractor for `split`, or None if it has no audio."""
        return FeatureExtractor(self.settings, split.data.audio) if split.data.audio else None

    def open_features(self, split: DataSplit) -> StoredFeatures:
        return StoredFeatures(self.output_directory, split.name, self.make_extractor(split))

    def get_features_artifact(self, split: DataSplit) -> Artifact:
        """Return the features artifact of `split`. It has no dependants: models and scores outlive the features."""
        streams = [self._fingerprint_stream(split, name, with_copies=True) for name in self.settings.features]
        inputs = compute_digest(streams, self.output_directory.resolve())  # script files contain this path
        return Artifact(
            self.output_directory,
            f"features.{split.name}",
            1,
            inputs,
            get_archive_patterns(get_feature_directory(self.output_directory, split.name)),
        )

    def _fingerprint_stream(self, split: DataSplit, name: str, with_copies: bool) -> str:
        """Return the fingerprint of front end `name` on `split`. It is independent of the other front ends."""
        if (split.name, name) not in self._stream_fingerprints:
            front_end = self.settings.features[name]
            grouping = split.data.speaker_by_utterance if split.role == "train" else None  # determines the shards
            inputs = (
                split.fingerprint,
                grouping,
                self.settings.audio,
                name,
                front_end,
                _fingerprint_external_input(split, front_end),
            )
            detector_stamps = get_file_stamps(filter(None, [self.settings.audio.speech_detector]))
            self._stream_fingerprints[split.name, name] = compute_digest(
                *inputs, *detector_stamps, self._stage_code_fingerprints[1]
            )
        augmentation = None
        if with_copies and self.get_copy_count(split):
            augment_settings = replace(self.settings.augment, train_copies=0, enroll_copies=0)
            augmentation = (
                self.get_copy_count(split),
                augment_settings,
                get_file_stamps(list_noise_files(augment_settings.noise_directory)),
            )
        return compute_digest(self._stream_fingerprints[split.name, name], augmentation)


@dataclass(eq=False)
class ScoringJob(FeatureJob):
    system_directory: Path
    trial_sets: dict[str, TrialSet] = field(default_factory=dict)
    lexicon_override_path: Path | None = None  # overrides the system's lexicon

    @property
    def splits(self) -> list[DataSplit]:
        return [
            split
            for trial_set in self.trial_sets.values()
            for split in (trial_set.enrollment_split, trial_set.test_split)
        ]

    @property
    def data_note(self) -> str | None:
        """Return the data tree's note, or None."""
        return next((read_note(split.data.path.parent) for split in self.splits), None)

    def get_training_artifacts(self) -> list[Artifact]:
        return []

    @cached_property
    def system_artifact(self) -> Artifact:
        """Return the artifact for the trained models' checksums and the non-fusion settings. Requires stage 2."""
        for artifact in self.get_training_artifacts():
            artifact.require_current()
        model_checksums = [
            compute_file_checksum(path) for path in list_trained_files(self.system_directory, self.settings)
        ]
        return Artifact(
            self.output_directory, "system", 2, compute_digest(model_checksums, replace(self.settings, fusion=None))
        )

    def get_configuration_artifact(self) -> Artifact:
        """Return the artifact for the system plus its fusion settings. Final scores depend on it; raw ones do not."""
        return Artifact(
            self.output_directory,
            "configuration",
            2,
            compute_digest(self.settings.fusion),
            dependencies=[self.system_artifact],
        )

    def get_enrollment_artifact(self, enrollment_split: DataSplit) -> Artifact:
        lexicon_checksum = self.lexicon_override_path and compute_file_checksum(self.lexicon_override_path)
        directory = self.get_model_directory(enrollment_split)
        code_fingerprints = (self._stage_code_fingerprints[3], self._scorer_code_fingerprints)
        inputs = compute_digest(
            self.get_features_artifact(enrollment_split).fingerprint,
            enrollment_split.data.models,
            enrollment_split.phrases,
            lexicon_checksum,
            code_fingerprints,
        )
        outputs = [*get_archive_patterns(directory), directory / "text"]
        return Artifact(
            self.output_directory, f"models.{enrollment_split.set_name}", 3, inputs, outputs, [self.system_artifact]
        )

    def get_raw_scores_artifact(self, trial_set: TrialSet) -> Artifact:
        name, trials = trial_set.name, trial_set.test_split.data.load_trials()
        trial_fields = (
            trials.models,
            trials.tests,
            trials.model.tobytes(),
            trials.test.tobytes(),
            trial_set.test_split.phrases,
        )
        inputs = compute_digest(
            self.get_features_artifact(trial_set.test_split).fingerprint,
            *trial_fields,
            self._stage_code_fingerprints[4],
        )
        dependencies = [self.get_enrollment_artifact(trial_set.enrollment_split)]
        return Artifact(
            self.output_directory,
            f"raw_scores.{name}",
            4,
            inputs,
            get_archive_patterns(self.get_raw_scores_directory(name)),
            dependencies,
        )

    def get_dev_fusion_artifact(self, dev: TrialSet) -> Artifact:
        """Return the artifact of the thresholds and any fusion. It depends on the system, not on dev's score files."""
        labels = [
            array.tobytes()
            for array in (dev.labels.trial_types, dev.labels.model_speaker_ids, dev.labels.test_speaker_ids)
        ]
        inputs = compute_digest(
            self.get_raw_scores_artifact(dev).fingerprint,
            self.settings.channels,
            *labels,
            self._stage_code_fingerprints[5],
        )
        outputs = [self.output_directory / name for name in (*FUSION_STAGE_FILES, FUSION_SELECTION_FILE)]
        return Artifact(
            self.output_directory,
            "fusion",
            5,
            inputs,
            outputs,
            [self.get_configuration_artifact()],
            is_checksummed=True,
        )

    def get_fusion_artifact(self) -> Artifact:
        """Return the artifact of the fusion that produces the final scores."""
        return Artifact(self.output_directory, "fusion", 5, compute_file_checksum(self.system_directory / FUSION_FILE))

    def get_scores_artifact(self, trial_set: TrialSet, fusion: Artifact | None = None) -> Artifact:
        stage, final_dependency = (
            (5, fusion or self.get_fusion_artifact())
            if self.settings.fusion
            else (4, self.get_configuration_artifact())
        )
        name, dependencies = trial_set.name, [self.get_raw_scores_artifact(trial_set), final_dependency]
        line_trial_indices = trial_set.test_split.data.load_trials().line_trial_indices
        line_digest = "" if line_trial_indices is None else compute_digest(line_trial_indices.tobytes())
        return Artifact(
            self.output_directory, f"scores.{name}", stage, line_digest, [self.get_scores_path(name)], dependencies
        )

    def get_model_directory(self, enrollment_split: DataSplit) -> Path:
        return self.output_directory / "models" / enrollment_split.set_name

    def get_raw_scores_directory(self, name: str) -> Path:
        return self.output_directory / "scores" / "raw" / name

    def get_scores_path(self, name: str) -> Path:
        return self.output_directory / "scores" / f"{name}.scores"


@dataclass(eq=False, kw_only=True)
class ReportingJob(ScoringJob):
    data_root: Path
    dev_name: str = "dev"  # the set on which the fusion and the thresholds are fitted
    warnings: list[str] = field(default_factory=list)  # protocol warnings for the report

    @property
    def data_note(self) -> str | None:
        return read_note(self.data_root)

    def get_report_artifact(self) -> Artifact:
        outputs = [self.output_directory / "results.json", self.output_directory / "report.html"]
        return Artifact(
            self.output_directory,
            "report",
            6,
            "",
            outputs,
            [self.get_scores_artifact(trial_set) for trial_set in self.trial_sets.values()],
        )


@dataclass(eq=False, kw_only=True)
class Experiment(ReportingJob):
    train_split: DataSplit
    lexicon: Lexicon | None = None  # None for whole-word models
    pretrained_files: dict[str, Path] = field(default_factory=dict)  # artifact name -> bundle file to reuse

    @property
    def splits(self) -> list[DataSplit]:
        return [self.train_split, *super().splits]

    @cached_property
    def phrase_simulation_split(self) -> DataSplit:
        """Return the split from which word errors are simulated.

        This is dev's enrollment split, which is unseen in training, if it has a speaker with several recordings.
        """
        dev = self.trial_sets.get(self.dev_name) if self.settings.fusion else None
        has_repeated_speakers = dev and len(dev.enrollment_split.utterances) > len(
            {dev.enrollment_split.data.speaker_by_utterance[utterance] for utterance in dev.enrollment_split.utterances}
        )
        return dev.enrollment_split if dev and has_repeated_speakers else self.train_split

    def get_hmm_artifact(self) -> Artifact:
        assert self.settings.hmm is not None
        stream = self._fingerprint_stream(self.train_split, self.settings.hmm.features, with_copies=False)
        lexicon = self.lexicon and self.lexicon.pronunciations
        inputs = compute_digest(
            self.settings.hmm,
            stream,
            self._training_label_digest,
            lexicon,
            self.output_directory.resolve(),
            self._stage_code_fingerprints[2],
        )
        outputs = [
            *(self.output_directory / name for name in HMM_FILES),
            *get_archive_patterns(self.output_directory / "ali"),
        ]
        return Artifact(self.output_directory, "hmm", 2, inputs, outputs)

    def get_scorer_artifact(self, name: str) -> Artifact:
        spec, dependencies = self.settings.scorers[name], [self.get_hmm_artifact()] if self.settings.hmm else []
        streams = [
            self._fingerprint_stream(self.train_split, front_end_name, spec.settings.augment)
            for front_end_name in spec.settings.front_end_names
        ]
        code_fingerprints = (self._stage_code_fingerprints[2], self._scorer_code_fingerprints[name])
        inputs = compute_digest(
            spec.type, spec.settings.get_training_settings(), streams, self._training_label_digest, code_fingerprints
        )
        if spec.type == "words":
            split = self.phrase_simulation_split
            inputs = compute_digest(inputs, split.fingerprint, split.phrases, split.data.speaker_by_utterance)
        dependencies += map(self.get_scorer_artifact, spec.settings.scorer_dependencies)
        inputs = self._resolve_input_digest(f"scorer.{name}", inputs)
        return Artifact(
            self.output_directory,
            f"scorer.{name}",
            2,
            inputs,
            [get_scorer_path(self.output_directory, name)],
            dependencies,
        )

    def get_cohort_artifact(self, name: str) -> Artifact:
        # A cohort is enrolled and scored, so all settings are inputs. A reused scorer has no code fingerprint.
        inputs = compute_digest(
            self.settings.scorers[name], self._stage_code_fingerprints[2], self._scorer_code_fingerprints[name]
        )
        inputs = self._resolve_input_digest(f"cohort.{name}", inputs)
        return Artifact(
            self.output_directory,
            f"cohort.{name}",
            2,
            inputs,
            [get_cohort_path(self.output_directory, name)],
            [self.get_scorer_artifact(name)],
        )

    def get_ubm_artifact(self) -> Artifact:
        first_scorer_name = next(iter(self.settings.scorers))
        inputs = compute_digest(first_scorer_name, self._stage_code_fingerprints[2])
        return Artifact(
            self.output_directory,
            "world",
            2,
            inputs,
            [self.output_directory / UBM_FILE],
            [self.get_scorer_artifact(first_scorer_name)],
        )

    def get_training_artifacts(self) -> list[Artifact]:
        scorers = [self.get_scorer_artifact(name) for name in self.settings.scorers]
        cohorts = [self.get_cohort_artifact(name) for name, spec in self.settings.scorers.items() if spec.norm]
        return [*([self.get_hmm_artifact()] if self.settings.hmm else []), *scorers, *cohorts]

    def get_fusion_artifact(self) -> Artifact:
        return self.get_dev_fusion_artifact(self.trial_sets[self.dev_name])

    def _resolve_input_digest(self, artifact_name: str, training_digest: str) -> str:
        return (
            compute_file_checksum(self.pretrained_files[artifact_name])
            if artifact_name in self.pretrained_files
            else training_digest
        )

    @cached_property
    def _training_label_digest(self) -> str:
        return compute_digest(
            self.train_split.phrases,
            self.train_split.data.speaker_by_utterance,
            sorted(self.train_split.data.gender_by_speaker.items()),
        )


def _fingerprint_external_input(split: DataSplit, front_end: FrontEnd) -> Any:
    if isinstance(front_end, ArchiveFrontEnd):
        table = read_table(split.data.path / front_end.scp)
        return fingerprint_entries(list(table), list(table.values()))
    return get_file_stamps([front_end.model]) if isinstance(front_end, OnnxFrontEnd) else None
