"""Source-filter speech synthesis: pulse and noise excitation, filtered per frame in the frequency domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.corpus.synthetic.language import MARGIN_SECONDS, PHONE_PARAMETERS, SYNTHETIC_SILENCE_PHONE

PHONE_NAMES = np.array(list(PHONE_PARAMETERS))
PHONE_INDICES = {name: index for index, name in enumerate(PHONE_PARAMETERS)}
_PHONE_TABLE = np.array(list(PHONE_PARAMETERS.values()), np.float32)
FORMANTS_HZ, VOICED_FRACTIONS, LEVELS_DB, RELATIVE_DURATIONS = (
    _PHONE_TABLE[:, :3],
    _PHONE_TABLE[:, 3],
    _PHONE_TABLE[:, 4],
    _PHONE_TABLE[:, 5],
)

COSINE_COUNT = 12  # cosine basis functions over frequency for the spectral shape of a phone or a channel
PAUSE_PROBABILITY = 0.15  # between two words
NOISE_SECONDS = 8

# Standard deviations of (log formant frequency, cosine coefficient in dB). Their ratios set the task difficulty.
SPEAKER_STDS = (0.030, 0.9)
SESSION_STDS = (0.028, 0.9)
TOKEN_STDS = (0.020, 0.6)


@dataclass(frozen=True)
class SynthesizedSpeech:
    samples: Floats
    phones: list[str]
    boundary_seconds: Floats  # (phones + 1,) seconds


@dataclass(frozen=True)
class SyntheticVoice:
    """Voice parameters of a speaker or, from `sample_session`, of a speaker in one session and channel."""

    pitch_hz: float
    tempo: float
    breathiness: float  # noise fraction in voiced phones
    formants_hz: Floats  # (phones, 3) Hz
    spectral_shape_db: Floats  # (phones, COSINE_COUNT); the first coefficient is the glottal tilt
    noise_db: float = -60
    noise_exponent: int = 0

    @classmethod
    def sample_speaker(cls, gender: str, rng: np.random.Generator) -> SyntheticVoice:
        """Return a random voice of `gender`, "m" or "f"."""
        pitch_hz, formant_scale = {"m": (115, 1.0), "f": (205, 1.13)}[gender]
        formants, spectral_shape_db = _perturb_spectrum(
            FORMANTS_HZ, np.zeros((len(PHONE_PARAMETERS), COSINE_COUNT)), SPEAKER_STDS, rng
        )
        spectral_shape_db[:, 0] += VOICED_FRACTIONS * rng.normal(8, 1.5)
        return cls(
            pitch_hz=pitch_hz * rng.lognormal(0, 0.1),
            tempo=rng.lognormal(0, 0.06),
            breathiness=rng.uniform(0.03, 0.12),
            formants_hz=formants * formant_scale * rng.lognormal(0, 0.025),  # vocal tract length scales all formants
            spectral_shape_db=spectral_shape_db,
        )

    def sample_session(self, rng: np.random.Generator) -> SyntheticVoice:
        """Return this voice with random session variation, channel response and background noise."""
        formants, spectral_shape_db = _perturb_spectrum(self.formants_hz, self.spectral_shape_db, SESSION_STDS, rng)
        channel_shape_db = rng.normal(0, 3, COSINE_COUNT) / np.arange(1, COSINE_COUNT + 1)
        return SyntheticVoice(
            pitch_hz=self.pitch_hz * rng.lognormal(0, 0.06),
            tempo=self.tempo * rng.lognormal(0, 0.04),
            breathiness=self.breathiness,
            formants_hz=formants * rng.lognormal(0, 0.012),
            spectral_shape_db=spectral_shape_db + channel_shape_db,
            noise_db=rng.uniform(-32, -20),
            noise_exponent=int(rng.integers(3)),
        )

    def synthesize_speech(
        self, words: Sequence[Sequence[str]], seconds: float, sample_rate: int, rng: np.random.Generator
    ) -> SynthesizedSpeech:
        """Return speech of about `seconds` duration for `words`, each given as a phone sequence."""
        hop_length = round(sample_rate / 100)
        phones, frame_counts = self._sample_durations(words, seconds, rng)
        boundary_frames = np.concatenate([[0], np.cumsum(frame_counts)])
        excitation = self._generate_excitation(
            np.repeat(VOICED_FRACTIONS[phones], frame_counts), hop_length, sample_rate, rng
        )
        samples = _apply_envelopes(
            excitation, self._compute_envelopes(phones, boundary_frames, hop_length, sample_rate, rng), hop_length
        )
        samples += np.float32(10 ** (self.noise_db / 20)) * _sample_noise(
            len(samples), sample_rate, self.noise_exponent, rng
        )
        samples *= np.float32(rng.uniform(0.2, 0.7)) / max(samples.max(), -samples.min())
        return SynthesizedSpeech(samples, PHONE_NAMES[phones].tolist(), boundary_frames * (hop_length / sample_rate))

    def _sample_durations(
        self, words: Sequence[Sequence[str]], seconds: float, rng: np.random.Generator
    ) -> tuple[Ints, Ints]:
        """Return the phone indices of `words`, including silences, and their durations in frames."""
        phone_names = [SYNTHETIC_SILENCE_PHONE, *words[0]]
        for word, has_pause in zip(words[1:], rng.random(len(words)) < PAUSE_PROBABILITY):
            phone_names += [SYNTHETIC_SILENCE_PHONE, *word] if has_pause else word
        phones = np.array([PHONE_INDICES[name] for name in (*phone_names, SYNTHETIC_SILENCE_PHONE)])
        durations = RELATIVE_DURATIONS[phones] * rng.lognormal(0, 0.15, len(phones))
        durations[phones == PHONE_INDICES[SYNTHETIC_SILENCE_PHONE]] *= 1.5
        durations *= self.tempo * (seconds - 2 * MARGIN_SECONDS) / durations[1:-1].sum()
        durations[[0, -1]] = MARGIN_SECONDS * rng.uniform(0.6, 1.4, 2)
        return phones, np.maximum(np.rint(100 * durations), 4).astype(np.intp)

    def _generate_excitation(
        self, voicing: Floats, hop_length: int, sample_rate: int, rng: np.random.Generator
    ) -> Floats:
        """Return glottal pulses plus noise at about unit power, padded by `hop_length` samples at each end."""
        voicing = np.concatenate([voicing[:1], voicing, voicing[-1:]]) * np.float32(1 - self.breathiness)
        frame_indices = np.arange(len(voicing) + 1)
        pitch_hz = self.pitch_hz * (
            1 + 0.06 * np.sin(frame_indices * rng.uniform(0.03, 0.07) + rng.uniform(0, 2 * np.pi))
        )
        cycles = np.cumsum(pitch_hz * (hop_length / sample_rate))
        pulse_indices = np.interp(
            np.arange(np.ceil(cycles[0]), cycles[-1] - 1), cycles, frame_indices * hop_length
        ).astype(np.intp)
        excitation = (
            _sample_noise(len(voicing) * hop_length, sample_rate, 0, rng).reshape(-1, hop_length)
            * (1 - voicing)[:, None]
        ).ravel()
        excitation[pulse_indices] += voicing[pulse_indices // hop_length] * np.sqrt(sample_rate / self.pitch_hz)
        return excitation

    def _compute_envelopes(
        self, phones: Ints, boundary_frames: Ints, hop_length: int, sample_rate: int, rng: np.random.Generator
    ) -> Floats:
        """Return (frames + 1, hop_length + 1) gains at frame boundaries, with 20 ms transitions between phones."""
        formants, spectral_shape_db = _perturb_spectrum(
            self.formants_hz[phones], self.spectral_shape_db[phones], TOKEN_STDS, rng
        )
        frequencies_hz, cosine_basis = _get_spectral_basis(hop_length, sample_rate)
        distance = (frequencies_hz - formants[:, :, None]) / (70 + np.float32(0.06) * formants[:, :, None])
        gains_db = (
            (20 / (1 + distance * distance)).max(axis=1)
            + spectral_shape_db @ cosine_basis
            + (LEVELS_DB[phones, None] - 18)
        )
        gains = np.exp(gains_db * np.float32(np.log(10) / 20))
        envelopes = np.repeat(gains, np.diff(boundary_frames) + (np.arange(len(phones)) == len(phones) - 1), axis=0)
        envelopes[boundary_frames[1:-1]] = np.sqrt(gains[:-1] * gains[1:])
        return envelopes


def _perturb_spectrum(
    formants: Floats, spectral_shape_db: Floats, stds: tuple[float, float], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    normal_samples = rng.standard_normal((len(formants), 3 + COSINE_COUNT), np.float32)
    perturbed = formants * np.exp(stds[0] * normal_samples[:, :3]), spectral_shape_db + stds[1] * normal_samples[:, 3:]
    return perturbed[0].astype(np.float32), perturbed[1].astype(np.float32)


def _apply_envelopes(excitation: Floats, envelopes: Floats, hop_length: int) -> Floats:
    """Filter `excitation` with per-frame `envelopes` by weighted overlap-add at 50% overlap, and drop the padding."""
    window = _get_sine_window(hop_length)
    spectra = np.fft.rfft(
        np.lib.stride_tricks.sliding_window_view(excitation, 2 * hop_length)[::hop_length] * window, norm="ortho"
    )
    spectra *= envelopes
    filtered_frames = np.fft.irfft(spectra, norm="ortho").astype(np.float32, copy=False)
    filtered_frames *= window
    return (filtered_frames[:-1, hop_length:] + filtered_frames[1:, :hop_length]).ravel()


def _sample_noise(sample_count: int, sample_rate: int, exponent: int, rng: np.random.Generator) -> Floats:
    """Return `sample_count` samples from a cached noise buffer. Generating new noise would dominate the run time."""
    noise_buffer = _get_noise_buffer(sample_rate, exponent)
    if sample_count > len(noise_buffer) // 2:
        return np.resize(np.roll(noise_buffer, rng.integers(len(noise_buffer))), sample_count)
    start = rng.integers(len(noise_buffer) - sample_count)
    return noise_buffer[start : start + sample_count]


@cache
def _get_noise_buffer(sample_rate: int, exponent: int) -> Floats:
    """Return cached unit-power noise. `exponent` is 0 for white, 1 for pink and 2 for brown noise."""
    spectrum = np.fft.rfft(np.random.default_rng(exponent).standard_normal(NOISE_SECONDS * sample_rate))
    noise = np.fft.irfft(spectrum / (200 + np.linspace(0, sample_rate / 2, len(spectrum))) ** (exponent / 2))
    return (noise / noise.std()).astype(np.float32)


@cache
def _get_sine_window(hop_length: int) -> Floats:
    return np.sin(np.pi * (np.arange(2 * hop_length) + 0.5) / (2 * hop_length)).astype(np.float32)


@cache
def _get_spectral_basis(hop_length: int, sample_rate: int) -> tuple[Floats, Floats]:
    """Return the bin frequencies in Hz, and a (COSINE_COUNT, bins) cosine basis on the mel scale up to 8 kHz."""
    frequencies_hz = np.linspace(0, sample_rate / 2, hop_length + 1, dtype=np.float32)
    mels = np.minimum(np.log1p(frequencies_hz / 700) / np.log1p(8000 / 700), 1)
    return frequencies_hz, np.cos(np.pi * np.outer(np.arange(1, COSINE_COUNT + 1), mels)).astype(np.float32)
