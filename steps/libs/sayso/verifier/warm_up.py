"""JIT warm-up of the verifier."""

import numpy as np

from sayso.core.arrays import Ragged, TrialIndices
from sayso.features.frontend import Fbank
from sayso.features.spectral import extract_static_features
from sayso.features.transforms import add_deltas
from sayso.features.trim import trim_low_energy_audio
from sayso.io.lexicon import Lexicon
from sayso.models.gmm.diag_gmm import prepend_labels
from sayso.models.gmm.em import merge_gmms
from sayso.models.gmm.likelihood_ratio import MIN_DENSE_MODEL_COUNT, compute_mean_llrs
from sayso.models.gmm.map_adaptation import AdaptedGmmBatch, accumulate_adaptation_stats, adapt_means, append_posteriors
from sayso.models.hmm.em import make_untrained_hmm
from sayso.models.nnet.inference import run_forward_pass
from sayso.models.nnet.network import Branch, Network

WARM_UP_SAMPLE_RATE, WARM_UP_UTTERANCE_COUNT, WARM_UP_FRAME_COUNT, WARM_UP_BAND_COUNT = 16000, 16, 32, 8
WARM_UP_BRANCH = Branch(width=8, embedding_dimension=8, class_count=2, margin=0.1, scale=10, loss_weight=1)


def warm_up_verifier() -> None:
    """Run every JIT kernel of verification once on a short noise signal, so that no later call compiles."""
    rng = np.random.default_rng(0)
    samples = trim_low_energy_audio(rng.standard_normal(WARM_UP_SAMPLE_RATE, np.float32), WARM_UP_SAMPLE_RATE, 200)
    _warm_up_gmms(add_deltas(extract_static_features([samples], WARM_UP_SAMPLE_RATE, {"noise": Fbank()})["noise"], 1))
    network = Network.create_random(WARM_UP_BAND_COUNT, 8, 2, {"voice": WARM_UP_BRANCH}, rng)
    network.running_mean_variance.update(
        {
            name.removesuffix(".gain"): np.ones((2, len(gain)), np.float32)
            for name, gain in network.weights.items()
            if name.endswith(".gain")
        }
    )
    run_forward_pass(network, Ragged.from_arrays([rng.random((WARM_UP_FRAME_COUNT, WARM_UP_BAND_COUNT), np.float32)]))


def _warm_up_gmms(frames: Ragged) -> None:
    hmm = make_untrained_hmm(Lexicon({"a": [("a",)]}), ["a"], frames.data.shape[1])
    ubm, pdf_ids = hmm.gmms, hmm.align_frames(frames, ["a"]).pdf_ids
    model = adapt_means(ubm, *accumulate_adaptation_stats(ubm, append_posteriors(ubm, frames.data, pdf_ids)), tau=1)
    prepend_labels(frames.data, np.arange(len(pdf_ids)), pdf_ids)
    merged_gmm = merge_gmms([ubm])
    for model_count in (1, MIN_DENSE_MODEL_COUNT):
        compute_mean_llrs(
            merged_gmm,
            AdaptedGmmBatch.from_adapted_means(merged_gmm, [model] * model_count),
            frames,
            None,
            TrialIndices.from_counts(model_count, 1),
            top_count=2,
        )
