"""Speech detector training on speech and non-speech audio, both augmented with simulated channels."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from sayso.augmentation.augment import AugmentSettings, augment_audio
from sayso.augmentation.transmission import sample_log_uniform
from sayso.core.arrays import Arrays, Floats, Ints
from sayso.features.frontend import FRAME_SHIFT_MS, Mfcc
from sayso.features.spectral import convert_ms_to_samples, extract_static_features
from sayso.features.speech_detector import (
    DETECTOR_FRONT_END,
    DETECTOR_SAMPLE_RATE,
    SpeechDetector,
    compute_detector_input,
    compute_speech_evidence,
)
from sayso.features.vad import find_high_energy_segments
from sayso.models.nnet.network import STRIDE, Minibatch, Network
from sayso.training.minibatches import IGNORED_LABEL
from sayso.training.optimizer import update_weights

NON_SPEECH_LABEL, SPEECH_LABEL = 0, 1
HIDDEN_WIDTH, MINIBATCH_SIZE, CROP_FRAMES = 64, 96, 48
HOP_SAMPLES = convert_ms_to_samples(FRAME_SHIFT_MS, DETECTOR_SAMPLE_RATE)
IGNORED_MARGIN_FRAMES = 10  # on each side of a high-energy segment; may contain weak consonants
VALIDATION_FRACTION = 0.1  # recordings held out to set the evidence threshold
TARGET_MISS_RATE = 0.015  # on the validation set; these channels make some recordings inaudible
CHANNEL_SETTINGS = AugmentSettings(echo=0.3, tone=0.6, noise=0.4, transmission=0.4, min_snr_db=5)

type SoundGenerator = Callable[
    [float, Generator], Floats
]  # (seconds, rng) -> non-speech samples at DETECTOR_SAMPLE_RATE


def train_speech_detector(
    speech_recordings: Sequence[Floats], generate_sound: SoundGenerator, step_count: int, rng: Generator
) -> SpeechDetector:
    """Return a detector trained for `step_count` steps.

    `speech_recordings` must be shuffled, at DETECTOR_SAMPLE_RATE.
    """

    def generate_non_speech(seconds: float, rng: Generator) -> Floats:
        return _generate_babble(speech_recordings, seconds, rng) if rng.random() < 0.2 else generate_sound(seconds, rng)

    validation_count, inputs, labels = int(VALIDATION_FRACTION * len(speech_recordings)), [], []
    for samples in speech_recordings[validation_count:]:
        noise = generate_non_speech(rng.uniform(0.3, 2), rng)
        for example, sample_labels in (
            _mix_with_non_speech(samples, generate_non_speech, rng),
            (noise, np.full(len(noise), NON_SPEECH_LABEL)),
        ):
            inputs.append(compute_detector_input(_apply_random_channel(example, rng)).astype(np.float16))
            labels.append(sample_labels.take(HOP_SAMPLES * (np.arange(len(inputs[-1])) + 1), mode="clip"))
    network = _train_network(np.concatenate(inputs), np.concatenate(labels), step_count, rng)

    unthresholded_detector = SpeechDetector(network, 0)
    evidence = [
        compute_speech_evidence(
            unthresholded_detector.compute_log_odds(_apply_random_channel(samples, rng), DETECTOR_SAMPLE_RATE)
        )
        for samples in speech_recordings[:validation_count]
    ]
    return SpeechDetector(network, float(np.quantile(evidence, TARGET_MISS_RATE)))


def _train_network(inputs: Floats, labels: Ints, step_count: int, rng: Generator) -> Network:
    network = Network.create_random(DETECTOR_FRONT_END.filters, HIDDEN_WIDTH, 2, {}, rng)
    optimizer_state: Arrays = {}
    for step in range(step_count):
        rows = rng.integers(len(inputs) - CROP_FRAMES, size=(MINIBATCH_SIZE, 1)) + np.arange(CROP_FRAMES)
        minibatch = Minibatch(inputs[rows].astype(np.float32), labels[rows[:, STRIDE // 2 :: STRIDE]], {})
        update_weights(network.weights, network.compute_gradients(minibatch, {})[1], optimizer_state, step, step_count)
    return network


def _mix_with_non_speech(samples: Floats, generate_non_speech: SoundGenerator, rng: Generator) -> tuple[Floats, Ints]:
    """Return `samples`, randomly trimmed, concatenated or mixed with non-speech, and one label per sample."""
    cepstra = extract_static_features([samples], DETECTOR_SAMPLE_RATE, {"mfcc": Mfcc()})["mfcc"]
    is_speech = find_high_energy_segments(Mfcc().compute_log_energy(cepstra), max_gap_frames=IGNORED_MARGIN_FRAMES).data
    is_near_speech = (
        np.convolve(is_speech, np.ones(2 * IGNORED_MARGIN_FRAMES + 1))[IGNORED_MARGIN_FRAMES:-IGNORED_MARGIN_FRAMES] > 0
    )
    labels = np.select([is_speech, is_near_speech], [SPEECH_LABEL, IGNORED_LABEL], NON_SPEECH_LABEL).repeat(HOP_SAMPLES)
    samples = samples[HOP_SAMPLES : HOP_SAMPLES + len(labels)]
    if rng.random() < 0.25:
        first, last = np.flatnonzero(labels == SPEECH_LABEL)[[0, -1]]
        samples, labels = samples[first : last + 1], labels[first : last + 1]
    if rng.random() < 0.4:
        adjacent = generate_non_speech(rng.uniform(0.15, 1), rng)
        adjacent *= np.abs(samples).max() / np.abs(adjacent).max() * sample_log_uniform(rng, 0.1, 2)
        offset = rng.choice([0, len(samples)])
        samples = np.insert(samples, offset, adjacent)
        labels = np.insert(labels, offset, np.full(len(adjacent), NON_SPEECH_LABEL))
    if rng.random() < 0.3:
        background = np.resize(generate_non_speech(len(samples) / DETECTOR_SAMPLE_RATE + 0.1, rng), len(samples))
        samples = samples + background * np.float32(
            samples.std() / (background.std() + 1e-9) * sample_log_uniform(rng, 0.05, 0.4)
        )
    return samples, labels


def _generate_babble(speech_recordings: Sequence[Floats], seconds: float, rng: Generator) -> Floats:
    """Return `seconds` of reverberant babble, mixed from 6 to 24 recordings of equal power."""
    recordings = [speech_recordings[index] for index in rng.integers(len(speech_recordings), size=rng.integers(6, 25))]
    sample_indices = np.arange(int(seconds * DETECTOR_SAMPLE_RATE))
    babble = np.sum(
        [
            recording.take(rng.integers(len(recording)) + sample_indices, mode="wrap") / recording.std()
            for recording in recordings
        ],
        0,
    )
    return augment_audio(babble / np.abs(babble).max(), DETECTOR_SAMPLE_RATE, rng, AugmentSettings(echo=0.9, noise=0.5))


def _apply_random_channel(samples: Floats, rng: Generator) -> Floats:
    return augment_audio(samples, DETECTOR_SAMPLE_RATE, rng, CHANNEL_SETTINGS) if rng.random() < 0.75 else samples
