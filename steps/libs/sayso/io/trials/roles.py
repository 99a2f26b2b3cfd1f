"""Detection of the role of each column in a trial list or score file, from its header or else from its values."""

import math
import re
from collections.abc import Callable, Sequence

from sayso.io.trials.columns import parse_float_or_nan

TRIAL_TYPES = ("TC", "TW", "IC", "IW")  # target or impostor speaker; correct or wrong phrase
IS_TARGET_BY_LABEL = {
    **dict.fromkeys(("target", "tgt", "tar", "1", "true", "yes"), True),
    **dict.fromkeys(("nontarget", "non-target", "non_target", "non", "imp", "impostor", "imposter"), False),
    **dict.fromkeys(("0", "-1", "false", "no"), False),
}
# The label values that occur in no other column.
_LABEL_WORDS = IS_TARGET_BY_LABEL.keys() - {"1", "0", "-1", "true", "false", "yes", "no"}
_TRIAL_TYPE_WORDS = {trial_type.lower() for trial_type in TRIAL_TYPES}

_AUDIO = "(utt(erance)?|seg(ment)?|file|wav|audio|path|recording|clip|sample)"
_SUFFIX = f"({_AUDIO}|id|name|key)*"
_MODEL, _TEST = "(model|enroll?(ment|ed)?|ref(erence)?)+", "(test|eval(uation)?|probe|query|verif(y|ication))"
_SPEAKER = "(speaker|spk|user|client)"
# The headings of each role, in lower case and without punctuation, in order of precedence.
_HEADINGS = {
    "model": (_MODEL + _SUFFIX, f"({_MODEL}|claimed|target){_SPEAKER}{_SUFFIX}|claim(ed)?(id)?", _SPEAKER + _SUFFIX),
    "test": (_TEST + _SUFFIX, f"(trial)?{_AUDIO}{_SUFFIX}"),
    "score": ("scores?", "llrs?", "[a-z]*(score|llr)s?|score[a-z]*|sim(ilarity)?|cos(ine)?(sim(ilarity)?)?"),
    "label": (
        "labels?|targettype|(is)?target",
        "(true|trial|target)label|key|class|(ground)?truth|(is)?same(speaker)?",
    ),
}
_GENERIC_HEADING = re.compile(
    "(model|enroll?(ment)?|speaker|spk|test|eval(uation)?|utt(erance)?|seg(ment)?|file|wav|audio|path|recording|trial"
    "|id|name|label|key|is|target|type|kind|class|score|llr)*"
)

type Sample = Sequence[Sequence[str]]  # (columns, lines): the lower-case fields of a file's first lines
type ColumnRoles = dict[str, int]  # the column index of each of model, test, score, label and type that is present
type ColumnRoleFinder = Callable[[Sample, Sequence[str] | None], ColumnRoles]  # from a sample and any header


class LayoutError(ValueError):
    """The roles of the columns cannot be determined. The caller adds the file and the line."""


def is_header(fields: Sequence[str], next_rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `fields` name columns. Only known headings count, so a mistyped first trial is never dropped."""
    if any(not math.isnan(parse_float_or_nan(field)) for field in fields):
        return False
    names = [_normalize_heading(field) for field in fields]
    roles = {role for role in _HEADINGS if _match_headings(role, names)}
    # `target` is both a heading and a value.
    if label_fields := {field.lower() for field in fields} & IS_TARGET_BY_LABEL.keys():
        has_ids = {"model", "test"} <= roles and bool(next_rows) and all(fields[0] not in row for row in next_rows)
        return label_fields == {"target"} and (has_ids or "score" in roles)
    if len(names) > 2 and roles & {"score", "label"}:
        return True
    return {"model", "test"} <= roles or (any(names) and all(map(_GENERIC_HEADING.fullmatch, names)))


def find_trial_roles(sample: Sample, header: Sequence[str] | None) -> ColumnRoles:
    if header is not None:
        roles = _find_named_roles(header, ("model", "test"))
        if "label" not in roles:
            roles |= _find_label_words(sample, _list_unused_columns(sample, roles))
    elif len(sample) <= 2:
        roles = {"model": 0, "test": 1}
    else:
        label_index = _find_unnamed_label(sample)
        roles = {"model": int(label_index == 0), "test": 1 + (label_index == 0), "label": label_index}
    type_indices = [
        index for index in _list_unused_columns(sample, roles) if _TRIAL_TYPE_WORDS.intersection(sample[index])
    ]
    if "label" in roles and type_indices:
        roles["type"] = type_indices[0]
    return {role: index for role, index in roles.items() if role != "score"}


def find_score_roles(sample: Sample, header: Sequence[str] | None) -> ColumnRoles:
    if header is not None:
        roles = _find_named_roles(header, ("model", "test", "score"))
        return {role: roles[role] for role in ("model", "test", "score")}
    if _has_numbers(sample[0]) and len(sample) > 2 and not _has_numbers(sample[2]):
        has_fractions = _has_fractions(sample[0])
        if has_fractions or not any(map(_has_numbers, sample[3:])):
            return {"score": 0, "model": 1, "test": 2}
    if len(sample) <= 3 or _has_fractions(sample[2]):
        return {"model": 0, "test": 1, "score": 2}
    return {"model": 0, "test": 1, "score": _find_unnamed_score(sample, range(2, len(sample)))}


def find_labeled_score_roles(sample: Sample, header: Sequence[str] | None) -> ColumnRoles:
    if header is not None:
        roles = _find_named_roles(header, ("score", "label"))
        return {role: roles[role] for role in ("score", "label")}
    roles = _find_label_words(sample, range(len(sample))) or {"label": max(1, len(sample) - 1)}
    return roles | {"score": _find_unnamed_score(sample, _list_unused_columns(sample, roles) or [0])}


def _normalize_heading(field: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", field.casefold())


def _match_headings(role: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that match the first pattern of `role` that any of them matches."""
    matches = (
        [index for index, name in enumerate(names) if re.fullmatch(pattern, name[:50])] for pattern in _HEADINGS[role]
    )
    return next(filter(None, matches), [])


def _find_named_roles(header: Sequence[str], required_roles: Sequence[str]) -> ColumnRoles:
    """Return the roles that `header` names. Other required roles take the remaining columns, if the counts agree."""
    names = [_normalize_heading(field) for field in header]
    matches = {role: _match_headings(role, names) for role in _HEADINGS}
    roles = {role: indices[0] for role, indices in matches.items() if len(indices) == 1}
    missing_roles = [role for role in required_roles if role not in roles]
    unused_indices = [index for index, name in enumerate(names) if name and index not in roles.values()]
    if len(unused_indices) > len(missing_roles):
        unused_indices = [index for index in unused_indices if not re.fullmatch("(trial)?(type|kind)", names[index])]
    if missing_roles and len(unused_indices) != len(missing_roles):
        role = missing_roles[0]
        candidates = " and ".join(f"'{header[index]}'" for index in matches[role])
        cause = f"columns {candidates} could each be the {role}" if candidates else f"no column is named '{role}'"
        raise LayoutError(f"{cause}. Give exactly one column the heading '{role}'.")
    if len(matches["label"]) > 1 and "score" not in required_roles:
        raise LayoutError("several columns could be the label. Give only one the heading 'label' or 'target'.")
    return roles | dict(zip(missing_roles, unused_indices))


def _list_unused_columns(sample: Sample, roles: ColumnRoles) -> list[int]:
    return [index for index in range(len(sample)) if index not in roles.values()]


def _select_unique_column(indices: Sequence[int], role: str) -> int:
    if len(indices) > 1:
        numbers = " and ".join(str(index + 1) for index in indices)
        raise LayoutError(f"columns {numbers} could each be the {role}. Add a header that names one '{role}'.")
    return indices[0]


def _find_label_words(sample: Sample, indices: Sequence[int]) -> ColumnRoles:
    matches = [index for index in indices if _LABEL_WORDS.intersection(sample[index])]
    return {"label": _select_unique_column(matches, "label")} if matches else {}


def _find_unnamed_label(sample: Sample) -> int:
    """Return the index of the label among three or more columns: the first, or any after the model and the test."""
    counts = [sum(value in IS_TARGET_BY_LABEL for value in column) for column in sample]
    later_indices = range(2, len(sample))
    if len(sample) > 3:
        if roles := _find_label_words(sample, later_indices):
            return roles["label"]
        indices = [index for index in later_indices if counts[index] == len(sample[index])]
        if indices and not _LABEL_WORDS.intersection(sample[0]):
            is_label_first = counts[0] == len(sample[0]) and 2 not in indices
            return _select_unique_column([0] * is_label_first + indices, "label")
    return 0 if counts[0] > counts[2] else 2


def _find_unnamed_score(sample: Sample, indices: Sequence[int]) -> int:
    numeric_indices = [index for index in indices if _has_numbers(sample[index])]
    non_label_indices = [index for index in numeric_indices if not IS_TARGET_BY_LABEL.keys() >= set(sample[index])]
    return _select_unique_column(non_label_indices or numeric_indices[:1] or indices[:1], "score")


def _has_numbers(column: Sequence[str]) -> bool:
    return any(math.isfinite(parse_float_or_nan(value)) for value in column)


def _has_fractions(column: Sequence[str]) -> bool:
    return _has_numbers([value for value in column if "." in value])
