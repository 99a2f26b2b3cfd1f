"""Evaluation settings. Corpus costs are stored in the data tree, so that all systems and tools use the same ones."""

from dataclasses import asdict, dataclass, field, replace

from sayso.io.costs import DEFAULT_COSTS, Costs


@dataclass(frozen=True)
class CostSettings:
    """Overrides of the corpus costs. None selects the corpus value."""

    miss: float | None = None
    false_alarm: float | None = None
    p_target: float | None = None

    def __post_init__(self) -> None:
        self.override_costs(DEFAULT_COSTS)  # raises SaysoError for invalid values

    def override_costs(self, costs: Costs) -> Costs:
        """Return `costs` with each field replaced by its override, if that is not None."""
        return replace(costs, **{name: value for name, value in asdict(self).items() if value is not None})


@dataclass(frozen=True)
class EvaluationSettings:
    costs: CostSettings = field(default_factory=CostSettings)
    allow_leaks: bool = False  # report metrics, with a warning, even if test audio occurs in training or enrollment
