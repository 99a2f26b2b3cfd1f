from dataclasses import replace

import numpy as np
import pytest

from sayso.core.arrays import Ragged
from sayso.models.nnet.convolution import convolve_frames, transform_kernel
from sayso.models.nnet.inference import run_forward_pass
from sayso.models.nnet.inputs import (
    OTHER_STATE,
    SILENCE_STATE,
    TRAINING_VTLP_FACTORS,
    compute_network_input,
    make_warp_matrix,
)
from sayso.models.nnet.network import Branch, Minibatch, Network
from sayso.training.minibatches import IGNORED_LABEL, NO_PHRASE_LABEL, MinibatchSampler, quantize_log_powers
from sayso.training.optimizer import orthogonalize_matrix, update_weights
from sayso.training.perturbation import MelPerturbation

BAND_COUNT, STATE_COUNT = 6, 4
BRANCHES = {"voice": Branch(7, 5, 3, 0.15, 20.0, 1.0), "phrase": Branch(6, 4, 2, 0.1, 12.0, 2.0)}


def make_network_and_minibatch(dtype=np.float32, depth=4):
    rng = np.random.default_rng(0)
    network = Network.create_random(BAND_COUNT, 8, STATE_COUNT, BRANCHES, rng, depth)
    network.weights = {
        name: (weight + 0.1 * rng.standard_normal(weight.shape)).astype(dtype)
        for name, weight in network.weights.items()
    }
    labels = {"voice": np.array([0, 1, 2, IGNORED_LABEL, 1]), "phrase": np.array([1, 0, IGNORED_LABEL, 1, 0])}
    return network, Minibatch(
        rng.standard_normal((5, 20, BAND_COUNT)).astype(dtype), rng.integers(STATE_COUNT, size=(5, 5)), labels
    )


@pytest.mark.parametrize("depth", [3, 6])
def test_gradients_match_finite_differences(depth):
    network, minibatch = make_network_and_minibatch(np.float64, depth)
    gradients, rng = network.compute_gradients(minibatch, BRANCHES)[1], np.random.default_rng(1)
    assert gradients.keys() == network.weights.keys()
    for name, weight in dict(network.weights).items():
        direction, losses = rng.standard_normal(weight.shape), []
        for step in (1e-7, -1e-7):
            network.weights[name] = weight + step * direction
            losses.append(network.compute_gradients(minibatch, BRANCHES)[0])
        network.weights[name] = weight
        assert (losses[0] - losses[1]) / 2e-7 == pytest.approx(np.vdot(gradients[name], direction), 1e-4, 1e-5), name


def test_compute_loss_matches_training_loss_and_preserves_running_statistics():
    network, minibatch = make_network_and_minibatch(np.float64)
    training_loss = network.compute_gradients(minibatch, BRANCHES)[0]  # initializes the running statistics
    assert network.compute_loss(minibatch._replace(inputs=2 * minibatch.inputs), BRANCHES) != pytest.approx(
        training_loss
    )
    assert network.compute_loss(minibatch, BRANCHES) == pytest.approx(training_loss)


def test_inference_between_training_steps_uses_updated_weights():
    (network, minibatch), optimizer_state = make_network_and_minibatch(), {}
    for step in (40, 41):
        update_weights(network.weights, network.compute_gradients(minibatch, BRANCHES)[1], optimizer_state, step, 100)
        assert network.compute_loss(minibatch, BRANCHES) == Network.from_arrays(network.to_arrays()).compute_loss(
            minibatch, BRANCHES
        )


def test_sampler_excludes_masked_recordings():
    states, training_mask = Ragged.from_arrays([np.ones(20, int)] * 4), np.array([False, True, True, False])
    log_powers, frequencies_hz = np.zeros((80, BAND_COUNT), np.int16), np.linspace(100, 4000, BAND_COUNT)
    sampler = MinibatchSampler(
        log_powers, states, np.arange(4), np.full(4, IGNORED_LABEL), frequencies_hz, warp_factors=(1.0,)
    )
    for mask, expected in ((training_mask, {1, 2}), (~training_mask, {0, 3})):
        speakers = (
            replace(sampler, recording_mask=mask).sample_minibatch(100, 16, np.random.default_rng(0)).labels["voice"]
        )
        assert set(speakers) == {IGNORED_LABEL, *expected}


def test_training_overfits_one_minibatch_in_float32():
    (network, minibatch), optimizer_state, losses = make_network_and_minibatch(), {}, []
    for step in range(120):
        loss, gradients = network.compute_gradients(minibatch, BRANCHES)
        update_weights(network.weights, gradients, optimizer_state, step, 120)
        losses.append(loss)
    assert losses[-1] < 0.1 * losses[0]
    assert {array.dtype for array in (network.to_arrays() | optimizer_state).values()} == {np.dtype(np.float32)}


@pytest.mark.parametrize("frame_count", [2, 12, 18])
@pytest.mark.parametrize(("kernel_size", "stride"), [(3, 1), (4, 2)])
def test_convolution_matches_sum_of_correlations(kernel_size, stride, frame_count):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((2, frame_count, 3), np.float32)
    kernel = rng.standard_normal((kernel_size, 3), np.float32)
    expected = [sum(map(np.correlate, np.pad(example.T, ((0, 0), (1, 1))), kernel.T))[::stride] for example in inputs]
    actual = convolve_frames(inputs, transform_kernel(kernel.reshape(-1, 1), kernel_size // stride), stride)[0]
    np.testing.assert_allclose(actual[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalize_matrix_equalizes_singular_values_and_preserves_vectors(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).standard_normal(shape), full_matrices=False)
    projected = left.T @ orthogonalize_matrix(left * np.geomspace(50, 2, 8) @ right) @ right.T
    np.testing.assert_allclose(projected, np.diag(np.diag(projected)), atol=1e-9)
    assert np.all((np.diag(projected) > 0.6) & (np.diag(projected) < 1.3))


def test_forward_pass_is_invariant_to_batching_and_gain():
    network, minibatch = make_network_and_minibatch()
    network.compute_gradients(minibatch, BRANCHES)
    rng = np.random.default_rng(2)
    recordings = [rng.standard_normal((frame_count, BAND_COUNT), np.float32) for frame_count in (30, 1, 0, 29, 61)]
    batch_outputs = run_forward_pass(network, Ragged.from_arrays(recordings))
    assert batch_outputs.state_log_posteriors.lengths.tolist() == [8, 1, 0, 8, 16]
    np.testing.assert_allclose(np.exp(batch_outputs.state_log_posteriors.data).sum(axis=1), 1, atol=1e-5)
    for index, recording in enumerate(recordings):
        single_outputs = run_forward_pass(network, Ragged.from_arrays([recording + 5]))
        for single_output, batch_output in zip(single_outputs, batch_outputs):
            np.testing.assert_allclose(single_output[0], batch_output[index], atol=1e-3)


def test_warp_matrix_scales_peak_frequency_by_factor():
    frequencies_hz = np.linspace(100, 4000, 79)
    assert frequencies_hz[
        (np.exp(-(((frequencies_hz - 2000) / 200) ** 2)) @ make_warp_matrix(frequencies_hz, 1.1)).argmax()
    ] == pytest.approx(2200)


def test_network_input_floors_powers_far_below_peak_frame():
    peak_frame = np.ones((1, 1, BAND_COUNT))
    low_power_input, zero_power_input = (
        compute_network_input(np.hstack([peak_frame, level * peak_frame])) for level in (1e-7, 0)
    )
    np.testing.assert_allclose(low_power_input, zero_power_input, atol=1e-3)


def test_network_input_equals_log_power_relative_to_peak_frame():
    powers = np.random.default_rng(0).lognormal(10, 4, (3, 9, 21))
    peak_power = np.sqrt(powers).mean(axis=2).max(axis=1)[:, None, None] ** 2
    np.testing.assert_allclose(compute_network_input(powers), 0.3 * np.log(powers / peak_power + 1e-4) + 1.2, atol=1e-5)


def test_reverberation_adds_causal_decaying_tail_to_selected_examples():
    powers = np.zeros((3, 12, 500), np.float32)
    powers[:, 4] = 1
    MelPerturbation(np.linspace(100, 4000, 500, dtype=np.float32)).add_reverberation(
        powers, np.array([2]), np.random.default_rng(0)
    )
    frame_powers = powers.mean(axis=2)
    assert (frame_powers[:2] == np.eye(12)[4]).all() and (frame_powers[2, :5] == np.eye(5)[4]).all()
    decay_ratios = frame_powers[2, 6:] / frame_powers[2, 5:-1]
    np.testing.assert_allclose(decay_ratios, decay_ratios.mean(), rtol=0.1)
    assert np.exp(-1.38) < decay_ratios.mean() < np.exp(-0.138 / 0.7) and 0.01 < frame_powers[2, 5:].sum() < 0.63


def test_add_noise_yields_snr_from_8_to_40_db():
    levels = np.geomspace(1, 1e9, 200, dtype=np.float32)
    powers = np.tile(levels[:, None, None], (1, 50, 40))
    MelPerturbation(np.linspace(100, 4000, 40, dtype=np.float32)).add_noise(
        powers, np.arange(200), np.random.default_rng(0)
    )
    snrs_db = -10 * np.log10(powers.mean(axis=(1, 2), dtype=np.float64) / levels - 1)
    np.testing.assert_allclose([snrs_db.min(), snrs_db.max()], [8, 40], atol=1)


def test_sampler_labels_real_spliced_and_reversed_crops():
    """Sample from recordings where recording n has speaker n, phrase n + 1, and states 2 + 2n and 3 + 2n in silence."""
    states = Ragged.from_arrays(
        [np.repeat([SILENCE_STATE, 2 + 2 * index, 3 + 2 * index, SILENCE_STATE], [150, 30, 30, 9]) for index in (0, 1)]
    )
    log_powers = quantize_log_powers(np.tile(np.where(states.data == SILENCE_STATE, 0.0, 10)[:, None], BAND_COUNT))
    sampler = MinibatchSampler(
        log_powers, states, np.array([0, 1]), np.array([1, 2]), np.linspace(100, 4000, BAND_COUNT)
    )
    minibatch = sampler.sample_minibatch(200, 64, np.random.default_rng(0))
    example_types = set()
    for state_labels, speaker, phrase in zip(
        minibatch.state_labels, minibatch.labels["voice"], minibatch.labels["phrase"]
    ):
        outputs = list(dict.fromkeys(state_labels[state_labels != SILENCE_STATE].tolist()))
        if phrase != NO_PHRASE_LABEL:
            assert outputs == [2 * phrase, 2 * phrase + 1]
            assert speaker == IGNORED_LABEL or speaker // len(TRAINING_VTLP_FACTORS) == phrase - 1
            example_types.add("real")
        elif speaker == IGNORED_LABEL:
            assert outputs[0] // 2 != outputs[-1] // 2
            example_types.add("spliced")
        else:
            assert outputs == [OTHER_STATE]
            example_types.add("reversed")
    assert example_types == {"real", "spliced", "reversed"}
    log_energy = minibatch.inputs[:, 2::4].mean(axis=2)
    assert np.corrcoef(log_energy.ravel(), minibatch.state_labels.ravel() != SILENCE_STATE)[0, 1] > 0.7


def test_sampler_applies_warp_factor_encoded_in_speaker_label(monkeypatch):
    monkeypatch.setattr(MelPerturbation, "__call__", lambda self, powers, rng: powers)
    log_powers, frequencies_hz = np.array([-20.0, 3, 9, 4.5, 8, 6]), np.linspace(100, 4000, BAND_COUNT)
    states, labels = Ragged.from_arrays([np.full(40, OTHER_STATE)]), np.zeros(1, int)
    sampler = MinibatchSampler(
        quantize_log_powers(np.tile(log_powers, (40, 1))), states, labels, labels, frequencies_hz
    )
    minibatch = sampler.sample_minibatch(100, 8, np.random.default_rng(0))
    unwarped_input = compute_network_input(np.exp(log_powers)[None, None])[0, 0]
    for warp_index, factor in enumerate(TRAINING_VTLP_FACTORS):
        warped_inputs = minibatch.inputs[minibatch.labels["voice"] == warp_index]
        assert len(warped_inputs) and np.allclose(
            warped_inputs, unwarped_input @ make_warp_matrix(frequencies_hz, factor), atol=1e-4
        )
