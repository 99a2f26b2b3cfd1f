"""References to a trained system and its enrolled models on disk, for sending to workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sayso.core.arrays import Ints
from sayso.core.paths import list_matching_paths
from sayso.io.fingerprints import compute_file_checksum
from sayso.io.kaldi.archive import read_entries
from sayso.recipe.cache.artifact import compute_digest
from sayso.recipe.data import DataSplit
from sayso.recipe.experiment import ScoringJob
from sayso.recipe.storage.features import read_scp_files
from sayso.recipe.storage.training_set import clear_feature_cache
from sayso.system.settings import SystemSettings
from sayso.system.trained import Enrollment, System


@dataclass(frozen=True)
class SystemReference:
    """A picklable reference to a trained system, which each worker loads once."""

    system_directory: Path
    settings: SystemSettings
    lexicon_path: Path | None
    fingerprint: str

    @classmethod
    def from_experiment(cls, experiment: ScoringJob) -> SystemReference:
        directory = experiment.system_directory.absolute()
        lexicon_path = experiment.lexicon_override_path
        return cls(
            directory,
            experiment.settings,
            lexicon_path,
            compute_digest(
                experiment.system_artifact.fingerprint, lexicon_path and compute_file_checksum(lexicon_path)
            ),
        )

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def load_system(self) -> System:
        return _load_cached_system(self)


@lru_cache(maxsize=1)
def _load_cached_system(reference: SystemReference) -> System:
    clear_feature_cache()  # training has ended
    return System.from_directory(reference.system_directory, reference.settings, reference.lexicon_path)


@dataclass(frozen=True)
class StoredModels:
    """The archive locations and texts of enrolled models."""

    phrases: Sequence[str]
    texts: Sequence[Sequence[str]]  # the transcripts of each model's recordings
    locations: Mapping[str, Sequence[str]]  # matrix name -> archive:offset of each model

    @classmethod
    def from_experiment(
        cls, experiment: ScoringJob, enrollment_split: DataSplit, model_ids: Sequence[str]
    ) -> StoredModels:
        directory = experiment.get_model_directory(enrollment_split)
        scp_tables = read_scp_files(directory, [path.stem for path in list_matching_paths(directory, "*.scp")])
        locations = {key: [table[model_id] for model_id in model_ids] for key, table in scp_tables.items()}
        texts = [
            [enrollment_split.phrases.get(utterance, "") for utterance in enrollment_split.data.models[model_id]]
            for model_id in model_ids
        ]
        return cls([enrollment_split.get_model_phrase(model_id) for model_id in model_ids], texts, locations)

    def select_models(self, models: Ints) -> StoredModels:
        model_indices = models.tolist()
        locations = {
            key: [model_locations[model] for model in model_indices] for key, model_locations in self.locations.items()
        }
        return StoredModels(
            [self.phrases[model] for model in model_indices], [self.texts[model] for model in model_indices], locations
        )

    def load_enrollments(self, models: Ints) -> list[Enrollment]:
        selection = self.select_models(models)
        matrices = zip(*(read_entries(locations, "any") for locations in selection.locations.values()))
        matrices_by_model = (dict(zip(selection.locations, model_matrices)) for model_matrices in matrices)
        return list(map(Enrollment, selection.phrases, matrices_by_model, selection.texts))
