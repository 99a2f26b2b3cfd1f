"""X-vector extraction, in the output layout of Kaldi's extract_xvectors.sh."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sayso.core.arrays import Floats, group_by_name
from sayso.core.errors import SaysoError
from sayso.io.kaldi.archive import write_archive
from sayso.io.tables import read_table, write_table
from sayso.recipe.data import DataSplit
from sayso.recipe.experiment import ScoringJob
from sayso.recipe.storage.features import StoredRecordings
from sayso.recipe.storage.models import SystemReference
from sayso.scorers.batch import Batch
from sayso.scorers.speaker.xvector import XvectorScorer
from sayso.system.settings import SystemSettings

log = logging.getLogger("sayso")


def find_xvector_scorer_name(settings: SystemSettings, directory: Path) -> str:
    """Return the name of the first xvector scorer in `settings`. `directory` is for the error message."""
    for name, spec in settings.scorers.items():
        if spec.scorer_class is XvectorScorer:
            return name
    raise SaysoError(f"{directory}: this system has no xvector scorer. Train one with ./run.sh --system xvector.")


def write_xvectors(experiment: ScoringJob, split: DataSplit, scorer_name: str) -> None:
    """Write the x-vector of each usable recording of `split` and each speaker's mean, without back-end transforms."""
    directory, sums, counts = experiment.output_directory, dict[str, Floats](), dict[str, int]()
    features, system = experiment.open_features(split), SystemReference.from_experiment(experiment)
    shards = features.index.shards
    tasks = [(system, scorer_name, features.select_recordings(shard)) for shard in shards]

    def generate_records() -> Iterator[tuple[str, Floats]]:
        for shard, vectors in zip(shards, experiment.workers.map(_extract_xvectors, tasks, "x-vectors")):
            for speaker, rows in group_by_name(
                [split.data.speaker_by_utterance[utterance] for utterance in shard]
            ).items():
                sums[speaker] = vectors[rows].sum(axis=0) + sums.get(speaker, np.float32(0))
                counts[speaker] = len(rows) + counts.get(speaker, 0)
            yield from zip(shard, vectors)

    _write_sorted_archive(directory / "xvector", generate_records())
    _write_sorted_archive(
        directory / "spk_xvector", ((speaker, sums[speaker] / counts[speaker]) for speaker in sorted(sums))
    )
    write_table(directory / "num_utts.ark", {speaker: str(count) for speaker, count in counts.items()})
    log.info("Wrote %s x-vectors to %s", f"{sum(counts.values()):,}", directory / "xvector.scp")


def _write_sorted_archive(stem: Path, records: Iterator[tuple[str, Floats]]) -> None:
    """Write `records` to `stem`.ark, and a sorted `stem`.scp, which Kaldi requires for key lookup."""
    scp_path = stem.with_suffix(".scp")
    write_archive(stem.with_suffix(".ark"), records, scp_path)
    write_table(scp_path, read_table(scp_path, allow_empty=True))


def _extract_xvectors(system_reference: SystemReference, name: str, recordings: StoredRecordings) -> Floats:
    system = system_reference.load_system()
    scorer = system.scorers[name]
    assert isinstance(scorer, XvectorScorer)
    return scorer.encoder.extract_vectors(Batch.from_recordings(system.context, recordings.open()))
