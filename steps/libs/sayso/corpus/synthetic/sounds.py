"""Synthetic non-speech sounds. Each generator takes sample times in seconds, a sample rate in Hz and an RNG."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from sayso.core.arrays import Floats


def generate_colored_noise(times: Floats, sample_rate: int, rng: Generator, slope: float) -> Floats:
    """Return unit-variance noise with a 1/f**`slope` power spectrum."""
    spectrum = np.fft.rfft(rng.standard_normal(len(times))) / (20 + np.fft.rfftfreq(len(times), 1 / sample_rate)) ** (
        slope / 2
    )
    return normalize_variance(np.fft.irfft(spectrum, len(times)))


def generate_narrowband_noise(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    center_hz, frequencies_hz = rng.uniform(150, 2000), np.fft.rfftfreq(len(times), 1 / sample_rate)
    gains = 1 / (1 + ((frequencies_hz - center_hz) / (center_hz * rng.uniform(0.03, 0.3))) ** 2)
    return normalize_variance(np.fft.irfft(np.fft.rfft(rng.standard_normal(len(times))) * gains, len(times)))


def generate_random_noise(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    return (
        generate_colored_noise(times, sample_rate, rng, int(rng.integers(3)))
        if rng.random() < 0.7
        else generate_narrowband_noise(times, sample_rate, rng)
    )


def normalize_variance(samples: Floats) -> Floats:
    return samples / max(float(samples.std()), 1e-9)


def generate_syllabic_envelope(times: Floats, rng: Generator) -> Floats:
    """Return an amplitude envelope at `times`, modulated at a syllabic rate of 2 to 6 Hz."""
    return np.sin(np.pi * rng.uniform(2, 6) * times + rng.uniform(0, np.pi)) ** 2


def generate_burst_envelope(times: Floats, rng: Generator) -> Floats:
    """Return an amplitude envelope at `times` with one peak and silence on both sides."""
    return np.sin(
        np.pi * ((times / times[-1] - rng.uniform(0.1, 0.3)) / rng.uniform(0.3, 0.6)).clip(0, 1)
    ) ** rng.uniform(0.2, 2)


def synthesize_harmonics(frequencies_hz: Floats, sample_rate: int, harmonic_count: int, rolloff: float = 1.0) -> Floats:
    """Return a tone of up to `harmonic_count` harmonics whose per-sample fundamental is `frequencies_hz`."""
    phase = 2 * np.pi * np.cumsum(frequencies_hz) / sample_rate
    return np.sum(
        [
            np.sin(harmonic * phase) / harmonic**rolloff
            for harmonic in range(1, harmonic_count + 1)
            if harmonic * frequencies_hz.max() < sample_rate / 2
        ],
        axis=0,
    )


def sample_pitch_hz(rng: Generator) -> float:
    return float(110 * 2 ** (rng.integers(30) / 12))


def generate_tone(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    return np.sin(2 * np.pi * 60 * 50 ** rng.random() * times)


def generate_buzz(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    return synthesize_harmonics(
        np.full(len(times), rng.choice([50, 60, 100, 120, 150, 220])), sample_rate, 30, rng.uniform(0, 1)
    )


def generate_sweep(times: Floats, sample_rate: int, rng: Generator, harmonic_count: int = 1) -> Floats:
    start_hz, end_hz = 90 * (30 if harmonic_count == 1 else 5) ** rng.random(2)
    return synthesize_harmonics(start_hz * (end_hz / start_hz) ** (times / times[-1]), sample_rate, harmonic_count)


def generate_siren(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    relative_deviation = rng.uniform(0.02, 0.3) * np.sin(2 * np.pi * rng.uniform(0.5, 6) * times)
    return synthesize_harmonics(sample_pitch_hz(rng) * (1 + relative_deviation), sample_rate, int(rng.integers(1, 10)))


def generate_dtmf(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    key_indices, key_phases = np.divmod(times / rng.uniform(0.1, 0.3), 1)
    frequency_pairs = [
        rng.choice(tones_hz, int(key_indices[-1]) + 1)[key_indices.astype(int)]
        for tones_hz in ([697, 770, 852, 941], [1209, 1336, 1477])
    ]
    return np.where(key_phases < 0.6, np.sin(2 * np.pi * np.array(frequency_pairs) * times).sum(axis=0), 0.0)


def generate_melody(
    times: Floats,
    sample_rate: int,
    rng: Generator,
    vibrato: float = 0.0,
    intervals: Sequence[int] = (0,),
    note_seconds_range: tuple[float, float] = (0.1, 0.5),
) -> Floats:
    note_indices, note_phases = np.divmod(times / rng.uniform(*note_seconds_range), 1)
    frequencies_hz = sample_pitch_hz(rng) * 2 ** (
        rng.choice([0, 2, 4, 5, 7, 9, 11, 12], int(note_indices[-1]) + 1)[note_indices.astype(int)] / 12
    )
    frequencies_hz *= 1 + vibrato * np.sin(2 * np.pi * rng.uniform(4, 7) * times)
    envelope = [np.ones(len(times)), np.exp(-rng.uniform(1, 6) * note_phases), np.sin(np.pi * note_phases)][
        rng.integers(3)
    ]
    harmonic_count, rolloff = int(rng.integers(1, 12)), rng.uniform(0.5, 2)
    return envelope * sum(
        synthesize_harmonics(frequencies_hz * 2 ** (semitones / 12), sample_rate, harmonic_count, rolloff)
        for semitones in intervals
    )


def generate_chords(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    return generate_melody(
        times, sample_rate, rng, intervals=(0, int(rng.choice([3, 4])), 7), note_seconds_range=(0.2, 2)
    )


def generate_plucked_strings(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    """Return overlapping notes whose higher harmonics decay faster."""
    samples = np.zeros(len(times))
    for start in np.arange(0, times[-1], rng.uniform(0.15, 0.5)):
        pitch_hz, elapsed_seconds = sample_pitch_hz(rng), times[times >= start] - start
        for harmonic in range(1, min(9, int(sample_rate / 2 / pitch_hz))):
            samples[-len(elapsed_seconds) :] += (
                np.sin(2 * np.pi * harmonic * pitch_hz * elapsed_seconds)
                * np.exp(-(3 + 2 * harmonic) * elapsed_seconds)
                / harmonic
            )
    return samples


def generate_drums(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    beat_seconds = rng.uniform(0.3, 0.6)
    seconds_since_beat, seconds_since_offbeat = times % beat_seconds, (times + beat_seconds / 2) % beat_seconds
    kick = np.sin(
        2 * np.pi * (50 * seconds_since_beat + rng.uniform(2, 6) * (1 - np.exp(-30 * seconds_since_beat)))
    ) * np.exp(-12 * seconds_since_beat)
    return kick + 0.4 * rng.standard_normal(len(times)) * np.exp(-25 * seconds_since_offbeat)


def generate_clicks(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    return np.diff(np.floor(times * 3 * 40 ** rng.random()), prepend=0)


def generate_music_mix(times: Floats, sample_rate: int, rng: Generator) -> Floats:
    return rng.uniform(0.3, 1, 3) @ [
        normalize_variance(generate_melody(times, sample_rate, rng)),
        normalize_variance(generate_chords(times, sample_rate, rng)),
        normalize_variance(generate_drums(times, sample_rate, rng)),
    ]


SOUND_GENERATORS: dict[str, Callable[[Floats, int, Generator], Floats]] = {
    "white noise": lambda times, sample_rate, rng: generate_colored_noise(times, sample_rate, rng, 0),
    "pink noise": lambda times, sample_rate, rng: generate_colored_noise(times, sample_rate, rng, 1),
    "brown noise": lambda times, sample_rate, rng: generate_colored_noise(times, sample_rate, rng, 2),
    "narrow noise": generate_narrowband_noise,
    "modulated noise": lambda times, sample_rate, rng: (
        generate_random_noise(times, sample_rate, rng) * generate_syllabic_envelope(times, rng)
    ),
    "noise burst": lambda times, sample_rate, rng: (
        generate_random_noise(times, sample_rate, rng) * generate_burst_envelope(times, rng)
    ),
    "tone": generate_tone,
    "beep": lambda times, sample_rate, rng: (
        generate_tone(times, sample_rate, rng) * generate_burst_envelope(times, rng)
    ),
    "modulated tone": lambda times, sample_rate, rng: (
        generate_tone(times, sample_rate, rng) * generate_syllabic_envelope(times, rng)
    ),
    "buzz": generate_buzz,
    "modulated buzz": lambda times, sample_rate, rng: (
        generate_buzz(times, sample_rate, rng) * generate_syllabic_envelope(times, rng)
    ),
    "sweep": generate_sweep,
    "harmonic sweep": lambda times, sample_rate, rng: (
        generate_sweep(times, sample_rate, rng, 10) * generate_burst_envelope(times, rng)
    ),
    "siren": generate_siren,
    "dtmf": generate_dtmf,
    "chords": generate_chords,
    "melody": generate_melody,
    "vibrato melody": lambda times, sample_rate, rng: generate_melody(
        times, sample_rate, rng, rng.uniform(0.003, 0.02)
    ),
    "plucked strings": generate_plucked_strings,
    "drums": generate_drums,
    "clicks": generate_clicks,
    "band": generate_music_mix,
}


def synthesize_non_speech(sound_type: str, seed: int, sample_rate: int = 16000, seconds: float = 1.5) -> Floats:
    """Return float32 samples of SOUND_GENERATORS[sound_type]. An odd `seed` adds pink noise at 20 to 50 dB SNR."""
    rng, times = np.random.default_rng(seed), np.arange(int(seconds * sample_rate)) / sample_rate
    samples = normalize_variance(SOUND_GENERATORS[sound_type](times, sample_rate, rng))
    if seed % 2:
        samples += 10 ** (-rng.uniform(20, 50) / 20) * generate_colored_noise(times, sample_rate, rng, 1)
    return (samples * (rng.uniform(0.05, 0.9) / np.abs(samples).max())).astype(np.float32)
