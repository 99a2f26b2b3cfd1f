"""Selection of a system's settings by EER on the dev set."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from sayso.core.keyed_fields import to_keyed_dict
from sayso.system.settings import SystemSettings

type ParameterGrid = Mapping[str, Sequence[str]]  # candidate values for each key.path, in --opt syntax
DEFAULT_GRID_VALUES = {
    "alpha": ("0", "0.3", "0.6", "1"),  # searched first, because alpha=0 speeds up all later runs
    "gaussians": ("64", "128", "256", "512"),
    "map_factor": ("0.2", "0.35", "0.5", "0.7"),
    "tau": ("4", "8", "16", "32"),
    "variance_floor": ("0.01", "0.1", "0.3", "0.6"),
}


def build_default_grid(settings: SystemSettings) -> ParameterGrid:
    """Return the grid of the settings that Mariéthoz and Bengio tune and that the first scorer of `settings` uses."""
    scorer_name, spec = next(iter(settings.scorers.items()))
    active_keys = {key for key, value in to_keyed_dict(spec.settings).items() if value is not None}
    if "map_factor" in active_keys:
        active_keys.remove("tau")
    return {f"scorers.{scorer_name}.{key}": values for key, values in DEFAULT_GRID_VALUES.items() if key in active_keys}


def run_coordinate_descent(
    grid: ParameterGrid, compute_error: Callable[[list[str]], float]
) -> Iterator[tuple[list[str], float]]:
    """Search `grid` one key at a time, fixing each key's best value before the next. Yield each (options, error).

    The first result is for the unmodified system, and a value is adopted only if its error is strictly lower. The run
    count grows with the sum of the value counts, not with their product as in a full grid search.
    """
    best_options: list[str] = []
    min_error = compute_error(best_options)
    yield best_options, min_error
    for key, values in grid.items():
        for options in [[*best_options, f"{key}={value}"] for value in values]:
            error = compute_error(options)
            yield options, error
            if error < min_error:
                best_options, min_error = options, error
