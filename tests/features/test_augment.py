import numpy as np
import pytest

from sayso.augmentation import filtering
from sayso.augmentation.augment import AugmentSettings, augment_audio, simulate_room_response
from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import from_keyed_dict

SAMPLE_RATE = 8000


def make_noise(sample_count=SAMPLE_RATE):
    return np.random.default_rng(0).normal(0, 0.02, sample_count).astype(np.float32)


def augment_with_seed(samples, seed, noises=(), **settings):
    return augment_audio(samples, SAMPLE_RATE, np.random.default_rng(seed), AugmentSettings(**settings), noises)


def extract_added_noise(original, noisy):
    """Return the residual of `noisy` after projecting out `original`, at the scale of `original`."""
    return noisy * (original @ original) / (noisy @ original) - original


def test_augment_audio_is_deterministic_and_does_not_modify_input():
    samples = make_noise()
    assert np.array_equal(augment_with_seed(samples, 1), augment_with_seed(samples, 1))
    assert not np.allclose(augment_with_seed(samples, 1), augment_with_seed(samples, 2))
    assert np.array_equal(samples, make_noise())


@pytest.mark.parametrize("length", [0, 1, 2, 100, 511, 8000, 50001])
def test_augment_audio_preserves_length_without_clipping(length):
    for seed in range(40):
        augmented = augment_with_seed(make_noise(length) * 20, seed)
        assert augmented.shape == (length,) and augmented.dtype == np.float32
        assert (np.abs(augmented) <= 1.0001).all()


def test_augment_audio_preserves_silence():
    assert not augment_with_seed(np.zeros(SAMPLE_RATE, np.float32), 0).any()


def test_augment_audio_preserves_timing():
    impulse = np.zeros(SAMPLE_RATE, np.float32)
    impulse[3000] = 0.5
    peak_indices = [np.abs(augment_with_seed(impulse, seed, noise=0, echo=1, tone=1)).argmax() for seed in range(40)]
    assert np.mean(np.array(peak_indices) == 3000) > 0.9


def test_block_filtering_matches_single_block_filtering(monkeypatch):
    samples = make_noise(5 * SAMPLE_RATE)
    blockwise_outputs = [augment_with_seed(samples, seed, transmission=seed % 2) for seed in range(40)]
    monkeypatch.setattr(filtering, "BLOCKS_PER_FFT_BATCH", 1)
    monkeypatch.setattr(filtering, "MAX_BLOCK_SAMPLES", len(samples))
    for seed, actual in enumerate(blockwise_outputs):
        expected = augment_with_seed(samples, seed, transmission=seed % 2)
        assert np.std(actual - expected) < 0.01 * np.std(expected)


@pytest.mark.parametrize("length", [1, 3, 1001, 4 * filtering.MAX_BLOCK_SAMPLES + 1])
def test_apply_frequency_response_matches_zero_delay_convolution(length):
    rng = np.random.default_rng(length)
    samples, taps, precursor_length = rng.normal(size=length).astype(np.float32), rng.normal(size=700), 200

    def compute_response(fft_size):
        return np.fft.rfft(np.roll(np.pad(taps, (0, fft_size - len(taps))), -precursor_length))

    expected = np.convolve(samples, taps)[precursor_length:][:length]
    np.testing.assert_allclose(
        filtering.apply_frequency_response(samples, compute_response, precursor_length, len(taps) - precursor_length),
        expected,
        atol=1e-4,
    )


def test_added_noise_has_requested_snr():
    samples = make_noise(4 * SAMPLE_RATE)
    for seed in range(30):
        noise = extract_added_noise(
            samples, augment_with_seed(samples, seed, echo=0, tone=0, noise=1, min_snr_db=10, max_snr_db=10)
        )
        assert 10 * np.log10(samples.var() / np.mean(noise**2)) == pytest.approx(10, abs=0.3)


def test_user_noise_is_used_in_about_half_of_copies():
    samples, sinusoid = make_noise(), np.sin(2 * np.pi * 1000 * np.arange(800) / SAMPLE_RATE)
    match_count = 0
    for seed in range(60):
        noise = extract_added_noise(samples, augment_with_seed(samples, seed, [sinusoid], echo=0, tone=0, noise=1))
        power = np.abs(np.fft.rfft(noise)) ** 2
        match_count += power[1000] > 0.9 * power.sum()
    assert 20 <= match_count <= 40


def test_room_response_decays_faster_at_high_frequencies():
    ratios = []
    for seed in range(20):
        halves = np.array_split(simulate_room_response(SAMPLE_RATE, np.random.default_rng(seed))[300:], 2)
        (early_low, early_high), (late_low, late_high) = (
            [band.sum() for band in np.array_split(np.abs(np.fft.rfft(half)) ** 2, 2)] for half in halves
        )
        assert late_low < early_low
        ratios.append((late_high / early_high) / (late_low / early_low))
    assert np.median(ratios) < 0.9


@pytest.mark.parametrize(("key", "value"), [("echo", 70), ("train_copies", -1), ("min_snr", 30)])
def test_augment_settings_error_names_invalid_key(key, value):
    with pytest.raises(SaysoError, match=f"augment.{key}"):
        from_keyed_dict(AugmentSettings, {key: value})
