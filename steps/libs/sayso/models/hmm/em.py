"""Monophone training steps: initial alignment, accumulation of statistics, and re-estimation."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sayso.core.arrays import Floats, Ints, Ragged
from sayso.io.lexicon import Lexicon
from sayso.models.gmm.diag_gmm import DiagGmmSet
from sayso.models.gmm.em import GmmStats, accumulate_gmm_stats, compute_mixture_occupancy, estimate_gmms, grow_mixtures
from sayso.models.hmm.model import Alignment, Hmm
from sayso.models.hmm.settings import HmmSettings
from sayso.models.hmm.transitions import SILENCE_PHONE_ID, TransitionModel

VARIANCE_FLOOR = 0.001
MIN_GAUSSIAN_OCCUPANCY = 10  # in frames; a Gaussian below this occupancy is removed
MAX_WHOLE_WORD_MODELS = 200  # without a lexicon, less frequent words use their letters as phones
FRAMES_PER_UNIT = 10  # a whole-word model has one three-state unit for about this many frames


@dataclass(frozen=True)
class HmmStats:
    gmm_stats: GmmStats
    transition_counts: Ints  # (transition-ids + 1,)

    def __add__(self, other: HmmStats) -> HmmStats:
        return HmmStats(self.gmm_stats + other.gmm_stats, self.transition_counts + other.transition_counts)


def make_gaussian_schedule(settings: HmmSettings, pdf_count: int) -> list[list[int]]:
    """Return, for each round, the target Gaussian count after each update; 0 means no growth.

    The first third of the rounds use one update and one Gaussian per pdf, while the state boundaries converge.
    Growth is then geometric, so that most rounds are cheap, and ends before the last round.
    """
    initial_rounds = settings.round_count // 3
    growth_rounds = settings.round_count - 1 - initial_rounds
    steps = np.arange(1, growth_rounds * settings.updates_per_round + 1).reshape(
        growth_rounds, settings.updates_per_round
    )
    gaussian_counts = pdf_count * (settings.gaussian_count / pdf_count) ** np.minimum(1, steps / max(1, steps.size - 1))
    return [*[[0]] * initial_rounds, *gaussian_counts.round().astype(int).tolist(), [0] * settings.updates_per_round]


def restrict_lexicon(lexicon: Lexicon, phrases: Iterable[str]) -> Lexicon:
    """Return the entries of `lexicon` that `phrases` use. A full lexicon is too large to send with every task."""
    words = {word for phrase in set(phrases) for word in phrase.split()}
    return Lexicon({word: lexicon.pronunciations[word] for word in sorted(words)})


def make_untrained_hmm(lexicon: Lexicon, phrases: Iterable[str], dimension: int) -> Hmm:
    """Return a flat-start HMM of feature dimension `dimension` for the words and phones of `phrases`."""
    lexicon = restrict_lexicon(lexicon, phrases)
    used_phones = {
        phone
        for pronunciations in lexicon.pronunciations.values()
        for pronunciation in pronunciations
        for phone in pronunciation
    }
    silence_phone = next((name for name in ("SIL", "sil") if name in used_phones), "SIL")
    phone_ids = {
        name: phone_id
        for phone_id, name in enumerate([silence_phone, *sorted(used_phones - {silence_phone})], SILENCE_PHONE_ID)
    }
    transitions = TransitionModel.from_phone_count(len(phone_ids))
    gmms = DiagGmmSet.from_mean_variance(np.zeros(dimension), np.ones(dimension), [1] * len(transitions.triples))
    return Hmm(transitions, gmms, phone_ids, lexicon)


def compute_equal_alignment(hmm: Hmm, high_energy_masks: Ragged, phrases: Sequence[str]) -> Ints:
    """Return a pdf per frame: the transcript's states evenly over the high-energy frames, silence over the others."""
    phone_pdfs = {phone: hmm.transitions.get_phone_pdfs(phone) for phone in hmm.transitions.topology}
    labels = np.empty(len(high_energy_masks.data), np.intp)
    for index, (recording_labels, is_high_energy, phrase) in enumerate(
        zip(high_energy_masks.with_data(labels), high_energy_masks, phrases)
    ):
        word_pronunciations = [hmm.graph_compiler.pronunciations[word] for word in phrase.split()]
        speech_pdfs = [
            pdf
            for pronunciations in word_pronunciations
            for phone in pronunciations[index % len(pronunciations)]
            for pdf in phone_pdfs[phone]
        ]
        for frame_mask, pdfs in (
            (is_high_energy, speech_pdfs or phone_pdfs[SILENCE_PHONE_ID]),
            (~is_high_energy, 2 * phone_pdfs[SILENCE_PHONE_ID]),
        ):
            frame_count = int(frame_mask.sum())
            recording_labels[frame_mask] = np.array(pdfs)[np.arange(frame_count) * len(pdfs) // max(frame_count, 1)]
    return labels


def estimate_initial_hmm(hmm: Hmm, stats: GmmStats) -> Hmm:
    """Return `hmm` with one Gaussian per pdf from `stats`. A pdf without frames gets the global mean and variance."""
    global_stats = GmmStats(stats.packed_stats.sum(axis=0, keepdims=True))
    mean = global_stats.first_order[0] / global_stats.occupancy[0]
    variance = np.maximum(global_stats.second_order[0] / global_stats.occupancy[0] - mean**2, VARIANCE_FLOOR)
    flat_gmms = DiagGmmSet.from_mean_variance(mean, variance, hmm.gmms.gaussian_counts.tolist())
    return replace(hmm, gmms=estimate_gmms(flat_gmms, stats, VARIANCE_FLOOR, min_occupancy=3))


def accumulate_hmm_stats(hmm: Hmm, frames: Ragged, transition_ids: Ragged) -> HmmStats:
    """Return the statistics of `frames` along the alignment `transition_ids`, skipping unaligned recordings."""
    aligned_indices = np.flatnonzero(Alignment(hmm.transitions, transition_ids).is_aligned)
    aligned_ids = transition_ids.take(aligned_indices).data
    stats = accumulate_gmm_stats(hmm.gmms, frames.take(aligned_indices).data, hmm.transitions.pdf_ids[aligned_ids])
    return HmmStats(stats, np.bincount(aligned_ids, minlength=len(hmm.transitions.log_probs)))


def update_hmm(hmm: Hmm, stats: HmmStats, target_gaussian_count: int, seed: int) -> Hmm:
    """Return `hmm` re-estimated from `stats` and grown toward `target_gaussian_count` Gaussians."""
    gmms = estimate_gmms(hmm.gmms, stats.gmm_stats, VARIANCE_FLOOR, MIN_GAUSSIAN_OCCUPANCY)
    gmms = grow_mixtures(gmms, compute_mixture_occupancy(hmm.gmms, stats.gmm_stats), target_gaussian_count, seed)
    return replace(
        hmm, transitions=hmm.transitions.estimate_probabilities(stats.transition_counts.astype(np.float64)), gmms=gmms
    )


def build_whole_word_lexicon(phrases: Sequence[str], high_energy_frame_counts: Floats) -> Lexicon:
    """Return a lexicon with word-specific units, their number proportional to the word's mean duration in `phrases`."""
    word_counts: Counter[str] = Counter()
    word_frames: dict[str, float] = {}
    for phrase, frame_count in zip(phrases, high_energy_frame_counts.tolist()):
        words = phrase.split()
        word_counts.update(words)
        letter_count = sum(map(len, words))
        for word in words:  # apportion the frames by letter count, the only available estimate of word duration
            word_frames[word] = word_frames.get(word, 0) + frame_count * len(word) / letter_count

    pronunciations = {word: [tuple(word)] for word in sorted(word_counts)}
    for word in sorted(pronunciations, key=lambda word: -word_counts[word])[:MAX_WHOLE_WORD_MODELS]:
        unit_count = int(np.clip(round(word_frames[word] / word_counts[word] / FRAMES_PER_UNIT), 1, 60))
        pronunciations[word] = [tuple(f"{word}_{unit + 1}" for unit in range(unit_count))]
    return Lexicon(pronunciations)
