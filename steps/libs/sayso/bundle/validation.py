"""Validation of the names and shapes of a bundle's decision arrays. Each function raises ValueError with the cause."""

from collections.abc import Mapping, Sequence

import numpy as np

from sayso.core.arrays import Arrays, select_by_prefix
from sayso.decision.channel_mismatch import PROFILE_FRONT_END
from sayso.decision.margin import MARGIN_STEP_COUNT
from sayso.fusion.added_column import ADDED_WEIGHTS_KEY
from sayso.fusion.model import CHANNEL_KEY_PREFIX, FUSER_FIT_FUNCTIONS, POOLED_GROUP, Fusion

type Shapes = dict[str, tuple[int, ...]]

_MISMATCH_MEASURE_COUNT = 4  # columns of the channel mismatch detector's measures


def validate_thresholds(arrays: Arrays) -> None:
    shapes: Shapes = dict.fromkeys(
        ("thresholds", "false_accepts", "false_rejects"), (_count_rows(arrays, "thresholds"),)
    )
    _validate_shapes(arrays, shapes | {"lowest_rates": (_count_rows(arrays, "lowest_rates"),)})
    if arrays["false_accepts"][-1] != 0:
        raise ValueError(f"array 'false_accepts' must end in 0, got {arrays['false_accepts'][-1]:g}")


def validate_mismatch_detector(arrays: Arrays) -> None:
    dimension = 2 * PROFILE_FRONT_END.filters + 1
    shapes: Shapes = {"novelty/mean": (dimension,), "novelty/whitening": (dimension, dimension), "limits": (2,)}
    if "brevity" in arrays:
        shapes["brevity"] = (2,)
    if select_by_prefix(arrays, "margin/"):
        shapes |= dict.fromkeys(("margin/levels", "margin/margins"), (_MISMATCH_MEASURE_COUNT, MARGIN_STEP_COUNT + 1))
    _validate_shapes(arrays, shapes)


def validate_fusion(arrays: Arrays, roles: Sequence[str]) -> None:
    """Validate the `arrays` of a fusion whose score columns have the given `roles`."""
    fuser = next((name for name in FUSER_FIT_FUNCTIONS if select_by_prefix(arrays, f"{name}/{POOLED_GROUP}/")), None)
    if fuser is None:
        raise ValueError(f"expected arrays with the prefix '<fuser name>/{POOLED_GROUP}/', got {sorted(arrays)}")
    shapes: Shapes = {}
    if ADDED_WEIGHTS_KEY in arrays:
        shapes[ADDED_WEIGHTS_KEY], roles = (3,), roles[:-1]
    input_count = sum(role != "group" for role in roles)
    for group in {name.partition("/")[0] for name in select_by_prefix(arrays, f"{fuser}/")}:
        prefix = f"{fuser}/{int(group)}/"
        parameters = select_by_prefix(arrays, prefix)
        group_shapes = _get_fuser_shapes(fuser, parameters, input_count) | _get_channel_shapes(parameters, len(roles))
        shapes |= {prefix + name: shape for name, shape in group_shapes.items()}
    _validate_shapes(arrays, shapes)
    for name, array in arrays.items():
        if name.endswith("scale") and not (array > 0).all():
            raise ValueError(f"array '{name}' must be positive, got {array.min():g}")
    try:  # the remaining lengths and indices must agree with each other
        fusion = Fusion.from_arrays(roles, {name: array for name, array in arrays.items() if name != ADDED_WEIGHTS_KEY})
        fusion.fuse_scores(np.repeat(np.array([*fusion.parameters_by_group], np.float32)[:, None], len(roles), axis=1))
    except (ValueError, IndexError) as error:
        raise ValueError(f"the arrays do not match the system's {len(roles)} score columns ({error})") from None


def _get_fuser_shapes(fuser: str, parameters: Arrays, input_count: int) -> Shapes:
    scaling_shapes: Shapes = {"centre": (input_count,), "scale": (input_count,)}
    weight_count = _count_rows(parameters, "weights")
    match fuser:
        case "voice_and_phrase":
            ratio_count = min(_count_rows(parameters, "ratios"), 2)
            slope_count = np.size(parameters.get("sloped", ()))
            shapes = scaling_shapes | {"limits": (2, input_count), "log_shares": (ratio_count,)}
            if "sloped" in parameters:
                shapes |= {"sloped": (slope_count,), "sloped_by": (slope_count,)}
            return shapes | {"ratios": (ratio_count, input_count + slope_count + 1)}
        case "gaussian_svm":
            return scaling_shapes | {"support": (weight_count, input_count), "weights": (weight_count,), "bias": (1,)}
        case "mlp":
            return scaling_shapes | {
                "hidden": (input_count + 1, weight_count),
                "weights": (weight_count,),
                "bias": (1,),
            }
    return {"weights": (input_count,), "bias": (1,)}


def _get_channel_shapes(parameters: Arrays, column_count: int) -> Shapes:
    if not (channel_parameters := select_by_prefix(parameters, CHANNEL_KEY_PREFIX)):
        return {}
    shapes: Shapes = {"limits": (2, column_count), "centre": (column_count,), "scale": (column_count,)}
    shapes["weights"] = (_count_rows(channel_parameters, "weights"),)
    if "steady" in channel_parameters or "reach" in channel_parameters:
        shapes |= {"steady": (_count_rows(channel_parameters, "steady"),), "reach": (1,)}
    return {CHANNEL_KEY_PREFIX + name: shape for name, shape in shapes.items()}


def _count_rows(arrays: Arrays, name: str) -> int:
    """Return the length of array `name`, or 1 if it is missing or empty, which `_validate_shapes` then reports."""
    return len(arrays.get(name, ())) or 1


def _validate_shapes(arrays: Arrays, expected_shapes: Mapping[str, tuple[int, ...]]) -> None:
    if missing_names := sorted(expected_shapes.keys() - arrays.keys()):
        raise ValueError(f"array '{missing_names[0]}' is missing")
    for name, array in arrays.items():
        if name not in expected_shapes:
            raise ValueError(f"array '{name}' is unexpected")
        if array.shape != expected_shapes[name]:
            raise ValueError(f"array '{name}' must have shape {expected_shapes[name]}, got {array.shape}")
