"""Forced alignment of a data directory, as transition-ids and as CTM."""

import logging
from dataclasses import dataclass
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.features.frontend import FRAME_SHIFT_MS
from sayso.io.atomic import write_text
from sayso.io.tables import write_table
from sayso.recipe.data import DataSplit
from sayso.recipe.excluded_utterances import log_excluded_utterances
from sayso.recipe.experiment import FeatureJob
from sayso.recipe.storage.features import StoredRecordings, write_shard
from sayso.scorers.batch import Batch, ScorerContext

log = logging.getLogger("sayso")


@dataclass(frozen=True)
class UtteranceAlignment:
    location: str  # archive:offset of the transition-ids
    phone_ctm: str  # CTM lines
    word_ctm: str


@dataclass(frozen=True)
class _AlignmentTask:
    context: ScorerContext
    recordings: StoredRecordings
    phrases: dict[str, str]  # utterance -> transcript, in the order of `recordings`
    output_directory: Path
    shard_index: int

    def __call__(self) -> dict[str, UtteranceAlignment]:
        assert self.context.hmm is not None
        alignment = Batch.from_recordings(self.context, self.recordings.open(), list(self.phrases.values())).alignment
        row_by_utterance = {utterance: row for row, utterance in enumerate(self.phrases) if alignment.is_aligned[row]}
        records = ((utterance, alignment.transition_ids[row]) for utterance, row in row_by_utterance.items())
        locations = write_shard(self.output_directory, "ali", self.shard_index, records)
        phone_names = {phone_id: phone for phone, phone_id in self.context.hmm.phone_ids.items()}
        return {
            utterance: UtteranceAlignment(
                locations[utterance],
                _format_ctm(utterance, alignment.get_phone_segments(row), phone_names),
                _format_ctm(
                    utterance, alignment.get_word_segments(row), dict(enumerate(self.phrases[utterance].split()))
                ),
            )
            for utterance, row in row_by_utterance.items()
        }


def align_split(experiment: FeatureJob, split: DataSplit, context: ScorerContext) -> None:
    """Align `split` and write ali.scp, its archives, phones.ctm and words.ctm to the output directory."""
    output_directory, features = experiment.output_directory, experiment.open_features(split)
    tasks = [
        _AlignmentTask(
            context,
            features.select_recordings(utterances),
            {utterance: split.phrases[utterance] for utterance in utterances},
            output_directory,
            shard_index,
        )
        for shard_index, utterances in enumerate(features.index.shards)
    ]
    (output_directory / "ali.scp").unlink(
        missing_ok=True
    )  # its offsets point into the archives that are replaced below
    alignments: dict[str, UtteranceAlignment] = {}
    for shard in experiment.workers.run_tasks(tasks, "align"):
        alignments |= shard
    if not alignments:
        raise SaysoError(
            f"{split.data.path}: every recording has too few frames for its transcript. Check the text file."
        )
    write_table(
        output_directory / "ali.scp", {utterance: alignment.location for utterance, alignment in alignments.items()}
    )
    write_text(
        output_directory / "phones.ctm", "".join(alignments[utterance].phone_ctm for utterance in sorted(alignments))
    )
    write_text(
        output_directory / "words.ctm", "".join(alignments[utterance].word_ctm for utterance in sorted(alignments))
    )
    unaligned_utterances = [utterance for utterance in features.index.frame_counts if utterance not in alignments]
    log_excluded_utterances(split, dict.fromkeys(unaligned_utterances, "too short for its transcript"))
    log.info("Aligned %d recordings: see ali.scp, phones.ctm and words.ctm in %s", len(alignments), output_directory)


def _format_ctm(utterance: str, segments: list[tuple[int, int, int]], unit_names: dict[int, str]) -> str:
    """Return one CTM line per (unit_id, start_frame, frame_count), in seconds from the start of `utterance`."""
    frame_shift_seconds = FRAME_SHIFT_MS / 1000
    return "".join(
        f"{utterance} 1 {start_frame * frame_shift_seconds:.2f} {frame_count * frame_shift_seconds:.2f} "
        f"{unit_names[unit_id]}\n"
        for unit_id, start_frame, frame_count in segments
    )
