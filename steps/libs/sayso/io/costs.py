"""The detection cost function, and the file in which a data tree stores its corpus's costs."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from sayso.core.arrays import Floats
from sayso.core.errors import SaysoError
from sayso.core.paths import is_file
from sayso.io.tables import read_table, write_table


@dataclass(frozen=True)
class Costs:
    """The parameters of the detection cost function. The defaults are those of NIST SRE 2008 and SdSV."""

    miss: float = 10.0
    false_alarm: float = 1.0
    p_target: float = 0.01

    def __post_init__(self) -> None:
        if not 0 < self.miss < math.inf:
            raise SaysoError(f"miss must be a finite cost > 0, got {self.miss:g}.")
        if not 0 < self.false_alarm < math.inf:
            raise SaysoError(f"false_alarm must be a finite cost > 0, got {self.false_alarm:g}.")
        if not 0 < self.p_target < 1:
            raise SaysoError(f"p_target must be strictly between 0 and 1, such as 0.01, got {self.p_target:g}.")

    @property
    def threshold(self) -> float:
        """Return the Bayes threshold, which minimizes the expected cost for natural-log likelihood ratios."""
        return math.log(self.false_alarm * (1 - self.p_target) / (self.miss * self.p_target))

    def compute_dcf(self, far: Floats | float, frr: Floats | float) -> Floats:
        """Return the expected cost at `far` and `frr`, normalized by the lower cost of accepting or rejecting all."""
        odds = math.exp(self.threshold)
        return np.add(frr, odds * far) / min(1.0, odds)


DEFAULT_COSTS = Costs()

COSTS_FILE = "costs"


def read_costs(tree: Path | None) -> Costs:
    """Return the costs in the `costs` file of the data tree `tree`, or DEFAULT_COSTS if there is no such file.

    The file has lines such as `miss 1`, `false_alarm 1` and `p_target 0.01`.
    """
    costs = DEFAULT_COSTS
    if tree is None or not is_file(tree / COSTS_FILE):
        return costs
    table = read_table(tree / COSTS_FILE)
    for name, value in table.items():
        try:
            costs = replace(costs, **{name: float(value)})
        except TypeError, ValueError:
            raise SaysoError(
                f"{table.where(name)}: expected miss, false_alarm or p_target and a number, as in `p_target 0.01`, "
                f"got `{name} {value}`."
            ) from None
        except SaysoError as error:
            raise SaysoError(f"{table.where(name)}: {error}") from None
    return costs


def write_costs(tree: Path, costs: Costs) -> None:
    write_table(tree / COSTS_FILE, {name: f"{value:g}" for name, value in asdict(costs).items()})
