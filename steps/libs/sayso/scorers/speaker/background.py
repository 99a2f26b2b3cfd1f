"""The background model for supervector and i-vector statistics: one GMM, or one per HMM state."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged, group_by_name, make_slices
from sayso.core.errors import SaysoError
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.ivector.statistics import BaumWelchStats
from sayso.scorers.batch import Batch, ScorerContext
from sayso.scorers.speaker.vector import VectorScorerSettings
from sayso.scorers.training_set import TrainingSet

FRAMES_PER_GAUSSIAN = 500  # minimum; limits the model size on small training sets
MAX_BLOCK_ELEMENTS = 1 << 24  # statistics elements in memory at one time
MIN_BLOCK_RECORDINGS = 16  # phrases with fewer recordings are merged into common blocks


@dataclass(frozen=True)
class BackgroundModelSettings(VectorScorerSettings):
    gaussians: int = 256  # maximum, except that each HMM state gets at least one
    gmm_passes: int = 12
    aligned: bool = True  # align to the claimed phrase, if the system has an HMM

    def __post_init__(self) -> None:
        if not 1 <= self.gaussians <= 4096:
            raise SaysoError(f"gaussians must be in the range 1 to 4096, got {self.gaussians}.")
        if self.gmm_passes < 2:
            raise SaysoError(f"gmm_passes must be >= 2, got {self.gmm_passes}.")


@dataclass(frozen=True, eq=False)
class BackgroundModel:
    settings: BackgroundModelSettings
    ubm: DiagGmmSet  # one mixture, or one per HMM state

    @classmethod
    def from_training_set(
        cls, settings: BackgroundModelSettings, context: ScorerContext, training_set: TrainingSet
    ) -> BackgroundModel:
        from sayso.training.gmm import train_state_gmms, train_ubm

        front_end = context.get_spectral_front_end(settings.features)
        gaussian_count = int(np.clip(training_set.frame_counts.sum() // FRAMES_PER_GAUSSIAN, 1, settings.gaussians))
        dimension, pass_count = front_end.dimension, settings.gmm_passes
        if context.hmm is None or not settings.aligned:
            return cls(settings, train_ubm(training_set, settings, gaussian_count, pass_count, variance_floor=0.05)[0])
        if front_end.vad != "none":
            raise SaysoError(
                f"HMM alignment requires all frames, but front end '{settings.features}' has `vad: {front_end.vad}`. "
                "Set `vad: none` on it, or `aligned: false` on the scorer."
            )
        state_count = len(context.hmm.gmms.gaussian_counts)
        return cls(
            settings,
            train_state_gmms(
                training_set, settings, dimension, state_count, max(gaussian_count, state_count), pass_count
            ),
        )

    @property
    def is_aligned(self) -> bool:
        return len(self.ubm.gaussian_counts) > 1

    def iterate_statistics(self, batch: Batch) -> Iterator[tuple[Ints, BaumWelchStats]]:
        """Yield (batch rows, Baum-Welch statistics) in blocks, excluding frames aligned to silence."""
        frames, pdf_ids = batch.get_features(self.settings.features), None
        if self.is_aligned:
            pdf_ids = frames.with_data(batch.alignment.pdf_ids).filter_rows(batch.alignment.is_speech)
            frames = frames.filter_rows(batch.alignment.is_speech)
        for rows in _make_phrase_blocks(
            batch.phrases if self.is_aligned else [""] * len(batch), MAX_BLOCK_ELEMENTS // self.ubm.means.size
        ):
            yield (
                rows,
                BaumWelchStats.from_frames(
                    self.ubm, frames.take(rows), None if pdf_ids is None else pdf_ids.take(rows).data
                ),
            )

    def extract_vectors(self, batch: Batch, stats_to_vectors: Callable[[BaumWelchStats], Floats]) -> Floats:
        """Return one vector per recording. Without alignment they are claim-independent, and cached for all claims."""

        def compute_vectors(recordings: Batch) -> Ragged:
            row_blocks, vectors = zip(
                *((rows, stats_to_vectors(stats)) for rows, stats in self.iterate_statistics(recordings))
            )
            return Ragged.from_vectors(np.concatenate(vectors)).take(np.concatenate(row_blocks).argsort())

        return (
            compute_vectors(batch) if self.is_aligned else batch.get_or_compute_shared(self.settings, compute_vectors)
        ).data


def _make_phrase_blocks(phrases: Sequence[str], max_block_size: int) -> list[Ints]:
    """Return blocks of at most `max_block_size` rows, grouped by phrase, since a phrase uses few Gaussians."""
    phrase_groups = list(group_by_name(phrases).values())
    groups = [rows for rows in phrase_groups if len(rows) >= MIN_BLOCK_RECORDINGS]
    if rare_groups := [rows for rows in phrase_groups if len(rows) < MIN_BLOCK_RECORDINGS]:
        groups.append(np.concatenate(rare_groups))
    return [rows[block] for rows in groups for block in make_slices(len(rows), max_block_size)]
