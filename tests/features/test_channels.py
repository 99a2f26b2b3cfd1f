import numpy as np
import pytest
from scipy.signal import welch

from sayso.augmentation import transmission
from sayso.augmentation.channels import RandomChannel, apply_telephone_channel
from sayso.core.arrays import Ragged
from sayso.decision.channel_mismatch import extract_channel_profiles
from sayso.features.novelty import NoveltyModel, compute_channel_profiles, compute_novelty_measures
from sayso.io.audio import read_audio
from sayso.models.nnet.inputs import apply_vtlp

SAMPLE_RATE = 16000


def make_white_noise(seed, seconds=2):
    return np.random.default_rng(seed).standard_normal(seconds * SAMPLE_RATE, np.float32) / 10


def compute_spectrum_db(samples):
    return 10 * np.log10(welch(samples, SAMPLE_RATE, nperseg=128)[1])


@pytest.mark.parametrize("effect", transmission.EFFECT_WEIGHTS, ids=lambda effect: effect.__name__)
@pytest.mark.parametrize("length", [801, 16000])
def test_effect_modifies_signal_and_preserves_timing(effect, length):
    samples = make_white_noise(0)[:length] * np.hanning(length).astype(np.float32)
    outputs = [effect(samples, SAMPLE_RATE, np.random.default_rng(seed)) for seed in range(30)]
    assert all(output.shape == samples.shape and np.isfinite(output).all() for output in outputs)
    assert np.median(correlations := [np.corrcoef(output, samples)[0, 1] for output in outputs]) > 0.6
    assert min(correlations) < 0.999


def test_modify_stft_reconstructs_input_with_identity_transform():
    np.testing.assert_allclose(
        transmission._modify_stft(make_white_noise(0)[:999], SAMPLE_RATE, lambda x: x),
        make_white_noise(0)[:999],
        atol=1e-6,
    )


def test_random_channel_has_same_response_for_all_recordings():
    def measure_response_db(channel_seed, seed, seconds):
        spectrum_db = compute_spectrum_db(RandomChannel(channel_seed)(make_white_noise(seed, seconds), SAMPLE_RATE))
        return np.maximum(spectrum_db - spectrum_db.max(), -40)

    same_channel_deviations, cross_channel_deviations = (
        [
            np.std(measure_response_db(channel_seed, 0, 2) - measure_response_db(channel_seed + seed_offset, 1, 3))
            for channel_seed in range(30)
        ]
        for seed_offset in (0, 1)
    )
    assert np.quantile(same_channel_deviations, 0.9) < 1 and np.median(cross_channel_deviations) > 4


def test_telephone_channel_attenuates_high_frequencies():
    spectrum_db = compute_spectrum_db(apply_telephone_channel(make_white_noise(0), SAMPLE_RATE))
    assert spectrum_db[35:].max() < spectrum_db[:24].min() - 25


def test_channel_profile_is_gain_invariant_and_includes_dynamic_range():
    log_powers = np.log(np.repeat([[1.0, 1.0], [300, 100]], 50, axis=0)).astype(np.float32)
    profile, amplified_profile = compute_channel_profiles(Ragged.from_arrays([log_powers, log_powers + 5]))
    np.testing.assert_allclose(profile, np.log([0.75, 0.25, 1 / 400, 1 / 400, 200]), atol=1e-3)
    np.testing.assert_allclose(profile, amplified_profile, atol=1e-3)


def test_novelty_is_higher_for_unseen_channel_than_for_unseen_speakers(tiny_corpus):
    def read_recordings(pattern):
        return [read_audio(path, SAMPLE_RATE).samples for path in sorted(tiny_corpus.glob(f"wav/{pattern}/*.wav"))]

    novelty_model = NoveltyModel.fit(extract_channel_profiles(read_recordings("train*"), SAMPLE_RATE))
    eval_recordings = read_recordings("eval*")
    hum = np.sin(2 * np.pi * 900 * np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE).astype(np.float32) / 50
    clean_novelty, hum_novelty = (
        compute_novelty_measures(novelty_model.whiten_profiles(extract_channel_profiles(recordings, SAMPLE_RATE)))
        for recordings in (eval_recordings, [samples + hum[: len(samples)] for samples in eval_recordings])
    )
    assert clean_novelty[:, 1].max() < hum_novelty[:, 1].min()


def test_apply_vtlp_warps_transient_peak_and_preserves_mean_spectrum():
    frequencies_hz, log_powers = np.arange(1, 41) * 100.0, np.zeros((2, 40), np.float32)
    log_powers[:, 30], log_powers[0, 9] = 7, 4  # a stationary tone, and a transient peak at 1000 Hz
    warped = apply_vtlp(Ragged.from_arrays([log_powers]), frequencies_hz, 1.2).data
    assert (warped[0] - warped[1]).argmax() == 11
    np.testing.assert_allclose(warped.mean(axis=0), log_powers.mean(axis=0), atol=1e-5)
