"""Speaker-level bootstrap of the evaluation metrics.

Trials that share a speaker are not independent, so speakers are resampled with replacement, jointly for models and
tests. Scores are binned once into a histogram per speaker pair; each resample is a weighted sum of the histograms.
"""

from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Floats, Ints
from sayso.evaluation.metrics import ErrorCurve, compute_log_loss
from sayso.evaluation.protocol import EvaluationProtocol
from sayso.io.costs import Costs

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 1000
MIN_BOOTSTRAP_SPEAKERS = 5
MAX_SPEAKER_BLOCKS = 64  # additional speakers are grouped into blocks, which bounds the histogram count
CURVE_STEPS = 200
TRIALS_PER_CHUNK = 1 << 20


@dataclass(frozen=True)
class SpeakerBootstrap:
    """One set of speaker resamples. Systems evaluated with the same instance can be compared per resample."""

    protocol: EvaluationProtocol
    histogram_indices: Ints  # histogram index of each trial; target histograms are last
    target_histogram_count: int
    histogram_weights: Floats  # (resamples, histograms) multiplicity of each histogram

    @classmethod
    def from_protocol(cls, protocol: EvaluationProtocol, seed: int = 0) -> SpeakerBootstrap | None:
        """Return resamples for `protocol`, or None if fewer than MIN_BOOTSTRAP_SPEAKERS speakers are enrolled."""
        speakers, trials = protocol.speakers, protocol.trials
        block_count = min(speakers.enrolled_speaker_count, MAX_SPEAKER_BLOCKS)
        if block_count < MIN_BOOTSTRAP_SPEAKERS:
            return None
        pair_codes = (speakers.model_speaker_ids % block_count * block_count).astype(np.uint16)[trials.model]
        pair_codes += (speakers.test_speaker_ids % block_count).astype(np.uint16)[trials.test]
        pair_codes[protocol.is_target] += block_count**2
        is_used = np.zeros(2 * block_count**2, bool)
        is_used[pair_codes] = True
        is_target, model_blocks, test_blocks = np.nonzero(is_used.reshape(2, block_count, block_count))

        block_multiplicities = (
            np.random.default_rng(seed)
            .multinomial(block_count, np.full(block_count, 1 / block_count), RESAMPLE_COUNT)
            .astype(np.float32)
        )
        weights = block_multiplicities[:, model_blocks] * np.where(
            model_blocks == test_blocks, np.float32(1), block_multiplicities[:, test_blocks]
        )
        has_both_classes = weights[:, is_target == 1].any(axis=1) & weights[:, is_target == 0].any(axis=1)
        return cls(
            protocol,
            (is_used.cumsum() - 1).astype(np.uint16)[pair_codes],
            int(is_target.sum()),
            weights[has_both_classes],
        )

    def compute_resampled_metrics(
        self, scores: Floats, curve: ErrorCurve, costs: Costs, threshold: float | None
    ) -> dict[str, Floats]:
        """Return a (resamples,) array per metric, with rates in percent. `curve` is the error curve of all `scores`."""
        exact_thresholds = [
            curve.thresholds[curve.find_min_dcf_index(costs)],
            costs.threshold,
            *([] if threshold is None else [threshold]),
        ]
        thresholds = np.unique(np.r_[curve.subsample_points(CURVE_STEPS).thresholds, exact_thresholds])
        counts, losses = self._accumulate_histograms(scores, thresholds)

        class_cdfs, class_losses = [], []
        for class_slice in (slice(-self.target_histogram_count), slice(-self.target_histogram_count, None)):
            # (resamples, thresholds)
            cumulative_counts = (self.histogram_weights[:, class_slice] @ counts[class_slice]).cumsum(
                axis=1, dtype=np.float64
            )
            class_cdfs.append(cumulative_counts / cumulative_counts[:, -1:])
            class_losses.append(self.histogram_weights[:, class_slice] @ losses[class_slice] / cumulative_counts[:, -1])
        far, frr = 1 - class_cdfs[0], class_cdfs[1]

        dcf = costs.compute_dcf(far, frr)
        metrics = {
            "eer": 100 * np.array([ErrorCurve(thresholds, *rates).compute_eer() for rates in zip(far, frr)]),
            "min_dcf": dcf.min(axis=1),
            "act_dcf": dcf[:, thresholds.searchsorted(costs.threshold)],
            "cllr": (class_losses[0] + class_losses[1]) / 2,
        }
        if threshold is not None:
            threshold_index = thresholds.searchsorted(threshold)
            metrics |= {
                "far": 100 * far[:, threshold_index],
                "frr": 100 * frr[:, threshold_index],
                "hter": 50 * (far[:, threshold_index] + frr[:, threshold_index]),
            }
        return metrics

    def _accumulate_histograms(self, scores: Floats, thresholds: Floats) -> tuple[Floats, Floats]:
        """Return the (histograms, thresholds) counts of `scores` and their (histograms,) summed log loss.

        Each score is counted at the first of `thresholds` that rejects it.
        """
        histogram_count, bin_count = self.histogram_weights.shape[1], len(thresholds)
        counts, losses = np.zeros(histogram_count * bin_count, np.float32), np.zeros(histogram_count, np.float32)
        for start in range(0, len(scores), TRIALS_PER_CHUNK):
            chunk = slice(start, start + TRIALS_PER_CHUNK)
            histogram_indices, chunk_scores = self.histogram_indices[chunk].astype(np.intp), scores[chunk]
            counts += np.bincount(
                histogram_indices * bin_count + thresholds.searchsorted(chunk_scores, "right"),
                minlength=histogram_count * bin_count,
            )
            losses += np.bincount(
                histogram_indices,
                compute_log_loss(np.where(self.protocol.is_target[chunk], chunk_scores, -chunk_scores)),
                histogram_count,
            )
        return counts.reshape(histogram_count, bin_count), losses


def compute_confidence_interval(resampled_values: Floats) -> list[float]:
    """Return [lower, upper], the central CONFIDENCE_LEVEL percentile interval of `resampled_values`."""
    return np.quantile(resampled_values, [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]).tolist()
