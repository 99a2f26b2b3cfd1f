"""Simulated word-error trials from a data directory's transcribed recordings, with channel augmentation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from sayso.augmentation.channels import RandomChannel, apply_identity_channel
from sayso.core.arrays import group_by_name, make_slices
from sayso.core.errors import SaysoError
from sayso.features.frontend import FRAME_SHIFT_MS
from sayso.features.spectral import convert_ms_to_samples
from sayso.features.usability import get_unusable_reason
from sayso.recipe.data import DataSplit
from sayso.recipe.storage.audio import FeatureExtractor
from sayso.system.trained import System
from sayso.training.word_errors import (
    SegmentedUtterance,
    SimulatedPhraseTrials,
    TargetTrial,
    get_transcript,
    simulate_phrase_trials,
    split_into_words,
)

MAX_RECORDINGS_PER_SPEAKER = 40
MAX_ENROLLMENT_UTTERANCES = 3
MAX_RECORDING_SECONDS = 20.0
SPEAKERS_PER_SHARD = 8
MATCHED_CHANNEL_FRACTION, MISMATCHED_CHANNEL_FRACTION = 0.4, 0.2  # of the simulations; the rest are unaugmented


@dataclass(frozen=True)
class SpeakerShard:
    """The recordings of several speakers, and the number of simulations to generate per speaker."""

    extractor: FeatureExtractor
    texts: dict[str, dict[str, str]]  # speaker -> utterance -> transcript
    simulations_per_speaker: int
    seed: Sequence[int]

    def simulate_trials(self, system: System, word_error_count: int) -> Iterator[tuple[str, SimulatedPhraseTrials]]:
        """Yield (speaker, simulated trials), without channel augmentation or trimming of non-speech."""
        rng = np.random.default_rng(self.seed)
        for speaker, texts in self.texts.items():
            if recordings := _segment_recordings(system, self.extractor.select_utterances(texts), list(texts.values())):
                for _ in range(self.simulations_per_speaker):
                    yield (
                        speaker,
                        simulate_phrase_trials(
                            _make_target_trials(recordings, rng), system.context.sample_rate, rng, word_error_count
                        ),
                    )


def make_speaker_shards(
    split: DataSplit, extractor: FeatureExtractor, max_simulations: int, seed: int
) -> list[SpeakerShard]:
    """Return shards that yield at most about `max_simulations` simulations, and at most two per recording."""
    utterances = [utterance for utterance in split.utterances if split.phrases[utterance]]
    speakers = list(group_by_name([split.data.speaker_by_utterance[utterance] for utterance in utterances]).items())
    speakers = sorted(speakers, key=lambda speaker: -len(speaker[1]))[: max(max_simulations // 2, 1)]
    simulations_per_speaker, shards = max(min(max_simulations, 2 * len(utterances)) // max(len(speakers), 1), 1), []
    for shard_index, shard_slice in enumerate(make_slices(len(speakers), SPEAKERS_PER_SHARD)):
        texts = {}
        for speaker, rows in speakers[shard_slice]:
            speaker_utterances = sorted((utterances[row] for row in rows), key=split.phrases.__getitem__)[
                :MAX_RECORDINGS_PER_SPEAKER
            ]
            texts[speaker] = {utterance: split.phrases[utterance] for utterance in speaker_utterances}
        shards.append(
            SpeakerShard(
                extractor.select_utterances(
                    name for speaker_utterances in texts.values() for name in speaker_utterances
                ),
                texts,
                simulations_per_speaker,
                [seed, shard_index],
            )
        )
    return shards


def apply_random_channel(simulation: SimulatedPhraseTrials, sample_rate: int, rng: Generator) -> SimulatedPhraseTrials:
    """Return `simulation` with a random channel applied to both sides, to the tests only, or to neither."""
    uniform_sample, channel = rng.random(), RandomChannel(int(rng.integers(1 << 32)))
    enrollment_channel = channel if uniform_sample < MATCHED_CHANNEL_FRACTION else apply_identity_channel
    return (
        simulation.apply_channels(enrollment_channel, channel, sample_rate)
        if uniform_sample < MATCHED_CHANNEL_FRACTION + MISMATCHED_CHANNEL_FRACTION
        else simulation
    )


def _segment_recordings(system: System, extractor: FeatureExtractor, texts: Sequence[str]) -> list[SegmentedUtterance]:
    """Return the recordings that can be aligned to `texts`, each segmented into words."""
    sample_rate = system.context.sample_rate
    usable_recordings = [
        (audio.samples, text)
        for audio, text in zip(extractor.read_recordings(), texts)
        if not (isinstance(audio, SaysoError) or get_unusable_reason(audio.samples, sample_rate))
        and len(audio.samples) <= MAX_RECORDING_SECONDS * sample_rate
    ]
    if not usable_recordings:
        return []
    recordings, transcripts = zip(*usable_recordings)
    front_end_name = system.context.hmm_features
    aligner = replace(
        system, context=replace(system.context, front_ends={front_end_name: system.context.front_ends[front_end_name]})
    )
    alignment = aligner.extract_batch(recordings, transcripts).alignment
    hop_samples = convert_ms_to_samples(FRAME_SHIFT_MS, sample_rate)

    def get_word_boundaries(row: int) -> list[tuple[int, int]]:
        return [
            (hop_samples * start_frame, hop_samples * (start_frame + frame_count))
            for _, start_frame, frame_count in alignment.get_word_segments(row)
        ]

    return [
        split_into_words(samples, text.split(), get_word_boundaries(row))
        for row, (samples, text) in enumerate(usable_recordings)
        if alignment.is_aligned[row]
    ]


def _make_target_trials(recordings: Sequence[SegmentedUtterance], rng: Generator) -> list[TargetTrial]:
    """Return one trial per repeated text, which tests one utterance against the other utterances of that text.

    If no text is repeated, return a single trial that enrolls on other texts.
    """
    shuffled = [recordings[index] for index in rng.permutation(len(recordings))]
    utterances_by_text = [
        [shuffled[row] for row in rows]
        for rows in group_by_name([get_transcript(utterance) for utterance in shuffled]).values()
    ]
    same_text_trials = [
        TargetTrial(enrollment_candidates[:MAX_ENROLLMENT_UTTERANCES], test_utterance)
        for test_utterance, *enrollment_candidates in utterances_by_text
        if enrollment_candidates
    ]
    if same_text_trials:
        return same_text_trials
    test_utterance, *enrollment_candidates = shuffled
    test_words = {word.text for word in test_utterance}
    enrollment_candidates.sort(key=lambda candidate: -len(test_words & {word.text for word in candidate}))
    return [TargetTrial(enrollment_candidates[:MAX_ENROLLMENT_UTTERANCES], test_utterance)]
