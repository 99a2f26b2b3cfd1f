"""The `hmm` block of a system."""

from dataclasses import dataclass

from sayso.core.errors import SaysoError
from sayso.core.keyed_fields import keyed_field


@dataclass(frozen=True)
class HmmSettings:
    features: str = "mfcc"
    # upper limit; growth stops earlier if the data is insufficient
    gaussian_count: int = keyed_field("gaussians", 1000)
    round_count: int = keyed_field("rounds", 9)  # each round realigns, then updates and grows the mixtures
    updates_per_round: int = keyed_field("updates", 3)  # EM updates
    beam: float | None = None  # pruning beam, in Kaldi's units; null disables pruning
    is_optional: bool = keyed_field("optional", False)  # skip the HMM if the data has no fixed phrases

    def __post_init__(self) -> None:
        if not 1 <= self.gaussian_count <= 100_000:
            raise SaysoError(f"gaussians must be in the range 1 to 100000, got {self.gaussian_count}.")
        if not self.round_count >= 1:
            raise SaysoError(f"rounds must be >= 1, got {self.round_count}.")
        if not self.updates_per_round >= 1:
            raise SaysoError(f"updates must be >= 1, got {self.updates_per_round}.")
        if self.beam is not None and not self.beam > 0:
            raise SaysoError(f"beam must be > 0, got {self.beam}. Use null for an exact search.")
