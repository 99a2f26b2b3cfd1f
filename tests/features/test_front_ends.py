import kaldi_native_fbank as knf
import numpy as np
import pytest
from scipy.fft import dct
from scipy.stats import norm
from sklearn.mixture import GaussianMixture

from sayso.core.arrays import Ragged
from sayso.features.frontend import FRONT_END_CLASSES, Fbank, Mfcc
from sayso.features.spectral import _align_window_centers, extract_static_features
from sayso.features.transforms import add_deltas
from sayso.features.vad import detect_speech, detect_speech_with_two_gaussians


def make_noisy_tone(rate, seconds=1.7, seed=0):
    times = np.arange(int(rate * seconds)) / rate
    noise = np.random.default_rng(seed).normal(size=len(times))
    return (0.2 * np.sin(2 * np.pi * 440 * times) * (times > 0.5) + 0.01 * noise + 0.05).astype(np.float32)


def make_front_end(feature_type="mfcc", **settings):
    return FRONT_END_CLASSES[feature_type](**settings)


def extract_features(samples, rate, **settings):
    return extract_static_features([samples], rate, {"features": make_front_end(**settings)})["features"]


def compute_reference_features(extractor, samples, rate):
    extractor.accept_waveform(rate, (samples * 32768).tolist())
    extractor.input_finished()
    return np.array([extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)])


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_features_of_a_recording_are_the_same_alone_and_in_a_batch(rate):
    recordings = list(np.random.default_rng(0).normal(0, 0.1, (3, rate)).astype(np.float32))
    alone = extract_static_features(recordings[1:2], rate, {"fbank": Fbank()})["fbank"]
    batch = extract_static_features(recordings, rate, {"fbank": Fbank()})["fbank"]
    np.testing.assert_allclose(alone.data, batch.take(np.array([1])).data, rtol=0, atol=1e-5)


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
@pytest.mark.parametrize("feature_type", ["mfcc", "fbank"])
def test_features_match_kaldi_native_fbank(feature_type, rate):
    options = knf.MfccOptions() if feature_type == "mfcc" else knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.samp_freq, options.mel_opts.num_bins = 0, rate, 23
    extractor = (knf.OnlineMfcc if feature_type == "mfcc" else knf.OnlineFbank)(options)
    samples = make_noisy_tone(rate)
    np.testing.assert_allclose(
        extract_features(samples, rate, feature_type=feature_type).data,
        compute_reference_features(extractor, samples, rate),
        atol=5e-3,
    )


@pytest.mark.parametrize("window_ms", [20, 25, 40])
def test_lfcc_matches_definition_on_common_frame_grid(window_ms):
    samples, window_length, frame_index = make_noisy_tone(8000), 8 * window_ms, 140
    actual = extract_features(
        samples, 8000, feature_type="lfcc", filters=24, cepstra=17, lifter=0, window_ms=window_ms
    ).data
    assert len(actual) == len(extract_features(samples, 8000).data)

    frame = 32768 * samples[80 * frame_index + 100 - window_length // 2 :][:window_length].astype(float)
    frame -= frame.mean()
    fft_size = 256 if window_length <= 256 else 512
    power = np.abs(np.fft.rfft((frame - 0.97 * np.roll(frame, 1)) * np.hanning(window_length) ** 0.85, fft_size)) ** 2
    edges, frequencies_hz = np.linspace(20, 4000, 26), np.fft.rfftfreq(fft_size, 1 / 8000)
    bands = [power @ np.interp(frequencies_hz, edges[band : band + 3], [0, 1, 0]) for band in range(24)]
    expected = [np.log(frame @ frame), *dct(np.log(bands), norm="ortho")[1:17]]
    np.testing.assert_allclose(actual[frame_index], expected, atol=2e-3)


def test_features_are_independent_of_batching():
    front_ends = {"a": Mfcc(deltas=2), "b": Fbank(filters=40, deltas=1, normalization="level")}
    recordings = [make_noisy_tone(8000, seconds, seed) for seed, seconds in enumerate([0.03, 1.5, 0.01, 0.4])]
    batch_features = extract_static_features(recordings, 8000, front_ends)
    for name, front_end in front_ends.items():
        for samples, batched in zip(recordings, front_end.apply_cmvn_and_deltas(batch_features[name]), strict=True):
            unbatched = front_end.apply_cmvn_and_deltas(
                extract_static_features([samples], 8000, {name: front_end})[name]
            )
            np.testing.assert_allclose(batched, unbatched.data, atol=1e-3)


def test_deltas_of_parabola_equal_derivatives():
    times = np.arange(20, dtype=np.float32)[:, None]
    frames = add_deltas(Ragged.from_arrays([times**2]), 2).data
    np.testing.assert_allclose(frames[4:-4], np.hstack([times**2, 2 * times, 2 + 0 * times])[4:-4], atol=1e-4)


def test_deltas_match_definition_for_any_length():
    rng = np.random.default_rng(0)
    recordings = [rng.normal(size=(length, 1)).astype(np.float32) for length in (2047, 1, 0, 3, 4500, 2)]
    delta_kernel = np.array([2, 1, 0, -1, -2]) / 10
    for static, frames in zip(recordings, add_deltas(Ragged.from_arrays(recordings), 2), strict=True):
        assert frames.shape == (len(static), 3)
        for order, kernel in enumerate(
            [[1], delta_kernel, np.convolve(delta_kernel, delta_kernel)] if len(static) else []
        ):
            expected = np.convolve(np.pad(static[:, 0], 2 * order, "edge"), kernel, "valid")
            np.testing.assert_allclose(frames[:, order], expected, atol=1e-5)


def test_features_are_finite_for_silence_clipping_and_dc_offset():
    samples = np.concatenate([np.zeros(4000), np.sign(make_noisy_tone(8000) - 0.05), np.full(4000, 0.5)]).astype(
        np.float32
    )
    front_end = Mfcc(deltas=2, normalization="mean_variance")
    assert np.isfinite(front_end.apply_cmvn_and_deltas(extract_features(samples, 8000)).data).all()


def test_lfcc_front_end_has_33_dimensions_and_detects_speech():
    settings = {"feature_type": "lfcc", "filters": 24, "cepstra": 17, "deltas": 1, "energy": "deltas_only"}
    static = extract_features(make_noisy_tone(8000), 8000, **settings)
    front_end = make_front_end(**settings, vad="two_gaussians")
    assert front_end.apply_cmvn_and_deltas(static).data.shape[1] == front_end.dimension == 33
    speech_mask = detect_speech(static, front_end).data
    assert not speech_mask[:45].any() and speech_mask[55:].all()


def test_two_gaussian_vad_ignores_mixture_weights():
    """Check that the decision follows eq. 7, which compares unweighted densities."""
    rng = np.random.default_rng(1)
    frames = np.vstack([rng.normal(0, 1, (3600, 2)), rng.normal(3.5, 1, (400, 2))]).astype(np.float32)
    gmm = GaussianMixture(2, covariance_type="diag", tol=1e-8, max_iter=500, random_state=0).fit(frames)
    order = np.argsort(gmm.means_[:, 0])
    silence_scores, speech_scores = (
        norm.logpdf(frames, gmm.means_[component], gmm.covariances_[component] ** 0.5).sum(axis=1)
        for component in order
    )
    speech_mask = detect_speech_with_two_gaussians(frames, frames[:, 0])
    assert (speech_mask != (speech_scores >= silence_scores)).sum() < 0.2 * (
        speech_mask != (gmm.predict(frames) == order[1])
    ).sum()


@pytest.mark.parametrize("extra_samples", [1, 2, 5, 8])
def test_align_window_centers_applies_reflection_padding(extra_samples):
    for length in range(1, 12):
        samples = np.arange(length, dtype=np.float32)
        expected = np.pad(samples, (extra_samples // 2, extra_samples - extra_samples // 2), "reflect")
        np.testing.assert_array_equal(_align_window_centers(samples, extra_samples), expected)
