"""Flat-start monophone training over the stored shards."""

import logging
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from sayso.core.arrays import Ints, Ragged, subsample_evenly
from sayso.core.errors import SaysoError
from sayso.features.vad import find_high_energy_segments
from sayso.io.lexicon import Lexicon
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.gmm.em import GmmStats, accumulate_gmm_stats
from sayso.models.hmm import em
from sayso.models.hmm.em import HmmStats
from sayso.models.hmm.model import Hmm
from sayso.models.hmm.settings import HmmSettings
from sayso.scorers.batch import Batch
from sayso.scorers.training_set import TrainingSet

FRAMES_PER_GAUSSIAN = 500  # sample size of each round except the last, which reads all shards
MIN_SAMPLE_FRAMES = 200_000
log = logging.getLogger("sayso")


def train_monophones(
    data: TrainingSet, settings: HmmSettings, lexicon: Lexicon | None, dimension: int
) -> tuple[Hmm, list[Ragged]]:
    """Return the trained HMM and the final alignment of each shard. If `lexicon` is None, use whole-word models."""
    if lexicon is None:
        speech_frame_counts = np.concatenate(list(data.map(_count_speech_frames, settings.features)))
        lexicon = em.build_whole_word_lexicon(data.phrases, speech_frame_counts)
        log.info("No lexicon: using whole-word models of %d words", len(lexicon.pronunciations))
    hmm, completed_rounds = em.make_untrained_hmm(lexicon, data.phrases, dimension), 0
    if checkpoint := data.load_checkpoint():
        completed_rounds, arrays = checkpoint
        transitions = replace(hmm.transitions, log_probs=arrays["log_probs"])
        hmm = replace(hmm, transitions=transitions, gmms=DiagGmmSet.from_arrays(arrays))
    else:
        shards = _select_sample_shards(data, MIN_SAMPLE_FRAMES)
        hmm = em.estimate_initial_hmm(
            hmm, data.sum_over_shards(_accumulate_flat_start_stats, hmm, settings.features, shards=shards)
        )

    schedule = em.make_gaussian_schedule(settings, len(hmm.gmms.gaussian_counts))
    for round_index in range(min(completed_rounds, settings.round_count - 1), settings.round_count):
        is_last_round, previous_hmm = round_index == settings.round_count - 1, hmm
        shards = (
            data.shards
            if is_last_round
            else _select_sample_shards(data, max(MIN_SAMPLE_FRAMES, FRAMES_PER_GAUSSIAN * len(hmm.gmms.weights)))
        )
        stats, alignments = _align_and_accumulate(data, shards, hmm, settings)
        for update_index, gaussian_count in enumerate(schedule[round_index]):
            if update_index:  # further updates reuse the alignments
                stats = reduce(
                    operator.add,
                    data.map(_accumulate_batch_stats, hmm, settings.features, shards=shards, shard_args=alignments),
                )
            hmm = em.update_hmm(
                hmm, stats, gaussian_count, seed=round_index * settings.updates_per_round + update_index
            )
        # A resumed run repeats the last round to recompute its alignments.
        checkpoint_hmm = previous_hmm if is_last_round else hmm
        checkpoint_arrays = {**checkpoint_hmm.gmms.to_arrays(), "log_probs": checkpoint_hmm.transitions.log_probs}
        data.save_checkpoint(
            round_index + 1,
            checkpoint_arrays,
            log_likelihood=stats.gmm_stats.log_likelihood_per_frame,
            gaussians=len(stats.gmm_stats.occupancy),
        )
    return hmm.with_lexicon(lexicon), alignments


def _select_sample_shards(data: TrainingSet, frame_count: int) -> Sequence[Ints]:
    """Return the leading shards that cover `frame_count`, plus one shard of recordings with words that they lack."""
    shards = list(data.select_shards(frame_count))
    seen_words = {
        word for phrase in {data.phrases[row] for shard in shards for row in shard} for word in phrase.split()
    }
    first_unselected = int(shards[-1][-1]) + 1
    unseen_phrases = {
        phrase for phrase in set(data.phrases[first_unselected:]) if not seen_words.issuperset(phrase.split())
    }
    if not unseen_phrases:
        return shards
    extra_rows = [row for row in range(first_unselected, len(data.phrases)) if data.phrases[row] in unseen_phrases]
    return [*shards, np.array(subsample_evenly(extra_rows, len(shards[0])))]


def _align_and_accumulate(
    data: TrainingSet, shards: Sequence[Ints], hmm: Hmm, settings: HmmSettings
) -> tuple[HmmStats, list[Ragged]]:
    results = data.map(_align_batch, hmm, settings, shards=shards)
    total_stats, first_alignment = next(results)
    alignments = [first_alignment]
    for stats, transition_ids in results:
        total_stats += stats
        alignments.append(transition_ids)
    if not total_stats.transition_counts.any():
        raise SaysoError(
            f"No training recording has enough '{settings.features}' frames to align with its transcript. "
            "Check that the text file matches the audio."
        )
    return total_stats, alignments


def _align_batch(batch: Batch, hmm: Hmm, settings: HmmSettings) -> tuple[HmmStats, Ragged]:
    frames = batch.get_features(settings.features)
    transition_ids = hmm.align_frames(frames, batch.phrases, settings.beam).transition_ids
    return em.accumulate_hmm_stats(hmm, frames, transition_ids), transition_ids


def _accumulate_batch_stats(batch: Batch, hmm: Hmm, front_end_name: str, transition_ids: Ragged) -> HmmStats:
    return em.accumulate_hmm_stats(hmm, batch.get_features(front_end_name), transition_ids)


def _find_speech_frames(batch: Batch, front_end_name: str) -> Ragged:
    return find_high_energy_segments(
        batch.context.get_spectral_front_end(front_end_name).compute_log_energy(
            batch.get_static_features(front_end_name)
        )
    )


def _count_speech_frames(batch: Batch, front_end_name: str) -> Ints:
    return _find_speech_frames(batch, front_end_name).compute_sums()


def _accumulate_flat_start_stats(batch: Batch, hmm: Hmm, front_end_name: str) -> GmmStats:
    labels = em.compute_equal_alignment(hmm, _find_speech_frames(batch, front_end_name), batch.phrases)
    return accumulate_gmm_stats(hmm.gmms, batch.get_features(front_end_name).data, labels)
