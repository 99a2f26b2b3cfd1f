"""JIT compilation of the kernels that only training uses."""

import numpy as np

from sayso.core.arrays import Ragged
from sayso.models.nnet.network import Network
from sayso.training.minibatches import MinibatchSampler, quantize_log_powers
from sayso.verifier.warm_up import WARM_UP_BAND_COUNT, WARM_UP_BRANCH, WARM_UP_FRAME_COUNT, WARM_UP_UTTERANCE_COUNT


def warm_up_training() -> None:
    """Compile the training kernels by sampling one minibatch and computing its gradients and loss."""
    rng = np.random.default_rng(0)
    states, labels = Ragged.from_arrays([np.ones(WARM_UP_FRAME_COUNT, np.int32)] * 2), np.arange(2)
    log_powers = quantize_log_powers(rng.random((2 * WARM_UP_FRAME_COUNT, WARM_UP_BAND_COUNT), np.float32))
    sampler = MinibatchSampler(
        log_powers, states, labels, labels, np.linspace(100, 4000, WARM_UP_BAND_COUNT), warp_factors=(1.0,)
    )
    minibatch = sampler.sample_minibatch(WARM_UP_UTTERANCE_COUNT, WARM_UP_FRAME_COUNT, rng)
    branches = {"voice": WARM_UP_BRANCH}
    network = Network.create_random(WARM_UP_BAND_COUNT, 8, 2, branches, rng)
    network.compute_gradients(minibatch, branches)
    network.compute_loss(minibatch, branches)
