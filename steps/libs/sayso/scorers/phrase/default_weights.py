"""Default weights of the word scorer. Each list has one weight per measure, followed by the bias.

They are rounded from the default system's scorers/words.ark on a subset of Speech Commands, with some weight moved from
embedding similarity to trajectory similarity, which generalizes to words unseen in training. They initialize every fit,
and are used directly by a bundle without fitted weights.
"""

import numpy as np

from sayso.scorers.phrase.words import SegmentWeights


def _make_weights(word_weights: list[float], gap_weights: list[float]) -> SegmentWeights:
    return SegmentWeights(np.array(word_weights, np.float32), np.array(gap_weights, np.float32))


UNENROLLED_WEIGHTS = _make_weights([1.1, 1.0, 0.2, -9.0, 6.0], [-1.9, 6.8])
ENROLLED_WEIGHTS = _make_weights(
    [0, 0, 0, 0, 0, -1.3, -4.6, -4.0, 3.0, 2.6, 4.0, -4.4, -4.0, -2.0, 4.0], [-0.7, -1.9, 8.3]
)
TARGET_SIMILARITIES = np.array([0.75, 0.85], np.float32)
