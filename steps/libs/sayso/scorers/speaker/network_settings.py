"""Settings shared by the network scorers."""

from dataclasses import dataclass

import numpy as np

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.features.frontend import Fbank
from sayso.features.spectral import compute_filter_centers
from sayso.models.nnet.inputs import TRAINING_VTLP_FACTORS
from sayso.models.nnet.network import FIRST_LAYERS
from sayso.scorers.batch import InputSettings, ScorerContext

MIN_CROP_FRAMES = 48


@dataclass(frozen=True)
class NetworkSettings(InputSettings):
    features: str = "fbank"
    more_features: tuple[str, ...] = ()  # additional front ends, each with a separate network
    depth: int = 4  # time-delay layers
    width: int = 128  # of the time-delay layers
    pooled_width: int | None = None  # of the layer before statistics pooling; default 3 * width
    embedding_width: int | None = None  # of the layer after statistics pooling; default width
    warps: tuple[float, ...] = TRAINING_VTLP_FACTORS  # VTLP factors; each turns a speaker into a new training class
    validation: float = 0.0  # fraction of recordings held out for the validation loss
    epochs: float = 12.0  # training frames, as a multiple of the corpus frame count
    min_steps: int = 250
    max_steps: int = 4000
    step_frames: int = 5400  # per minibatch; reduced for a small corpus
    crop_frames: int = 120  # per training crop; reduced if recordings contain less speech
    seed: int = 0

    def __post_init__(self) -> None:
        if not 8 <= self.width <= 1024:
            raise SaysoError(f"width must be in the range 8 to 1024, got {self.width}.")
        if not 1000 <= self.step_frames <= 100_000:
            raise SaysoError(f"step_frames must be in the range 1000 to 100000, got {self.step_frames}.")
        if self.pooled_width is not None and not 8 <= self.pooled_width <= 4096:
            raise SaysoError(f"pooled_width must be in the range 8 to 4096, got {self.pooled_width}.")
        if self.embedding_width is not None and not 8 <= self.embedding_width <= 4096:
            raise SaysoError(f"embedding_width must be in the range 8 to 4096, got {self.embedding_width}.")
        if not len(FIRST_LAYERS) <= self.depth <= 16:
            raise SaysoError(f"depth must be in the range {len(FIRST_LAYERS)} to 16, got {self.depth}.")
        if not 0 <= self.validation <= 0.5:
            raise SaysoError(f"validation must be in the range 0 to 0.5, got {self.validation}.")
        if not MIN_CROP_FRAMES <= self.crop_frames <= 1000:
            raise SaysoError(f"crop_frames must be in the range {MIN_CROP_FRAMES} to 1000, got {self.crop_frames}.")
        if not (1 <= len(self.warps) <= 15 and all(0.5 <= warp <= 2 for warp in self.warps)):
            raise SaysoError(f"warps must contain 1 to 15 factors in the range 0.5 to 2, got {list(self.warps)}.")
        if not 0 < self.epochs < np.inf:
            raise SaysoError(f"epochs must be finite and > 0, got {self.epochs}.")
        if not 1 <= self.min_steps <= self.max_steps:
            raise SaysoError(f"min_steps must be in the range 1 to max_steps ({self.max_steps}), got {self.min_steps}.")
        if self.seed < 0:
            raise SaysoError(f"seed must be >= 0, got {self.seed}.")

    @property
    def front_end_names(self) -> tuple[str, ...]:
        return (self.features, *self.more_features)


def compute_band_centers(context: ScorerContext, name: str) -> Floats:
    """Return the filter center frequencies of the filterbank front end `name`, in Hz."""
    if not isinstance(front_end := context.front_ends[name], Fbank):
        raise SaysoError(
            f"Front end '{name}' must have `kind: fbank` to be a network input, got `kind: {front_end.kind}`."
        )
    return compute_filter_centers(front_end, context.sample_rate)
