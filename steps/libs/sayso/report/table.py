"""Metric names and number formats, and plain-text metrics tables."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from sayso.evaluation.bootstrap import CONFIDENCE_LEVEL
from sayso.evaluation.evaluator import TRIAL_TYPE_FACTOR, Metrics


class MetricColumn(NamedTuple):
    name: str
    format_spec: str
    unit: str = ""

    @property
    def heading(self) -> str:
        return f"{self.name} {self.unit}".strip()

    def format_value(self, value: float | None, sign: str = "") -> str:
        return "-" if value is None else format(value, sign + self.format_spec)

    def format_interval(self, interval: list[float], sign: str = "") -> str:
        return " to ".join(self.format_value(bound, sign) for bound in interval)


COLUMNS = {
    "targets": MetricColumn("Targets", ","),
    "nontargets": MetricColumn("Non-targets", ","),
    "eer": MetricColumn("EER", ".2f", "%"),
    "min_dcf": MetricColumn("minDCF", ".3f"),
    "act_dcf": MetricColumn("actDCF", ".3f"),
    "cllr": MetricColumn("Cllr", ".3f"),
    "min_cllr": MetricColumn("minCllr", ".3f"),
    "far": MetricColumn("FAR", ".2f", "%"),
    "frr": MetricColumn("FRR", ".2f", "%"),
    "hter": MetricColumn("HTER", ".2f", "%"),
}
# Breakdowns also contain the EER per trial type. Only the HTML pages are wide enough for these columns.
TYPE_COLUMNS = {f"eer_{trial_type}": MetricColumn(f"EER {trial_type}", ".2f", "%") for trial_type in ("IC", "TW")}
TYPE_NAMES = {
    "TC": "right speaker, right phrase",
    "TW": "right speaker, wrong phrase",
    "IC": "impostor, right phrase",
    "IW": "impostor, wrong phrase",
}
MAX_PRINTED_GROUPS = 12


def select_columns(
    rows: Iterable[Metrics], available_columns: dict[str, MetricColumn] = COLUMNS
) -> dict[str, MetricColumn]:
    """Return the `available_columns` whose key occurs in any of `rows`."""
    present_keys = {name for row in rows for name in row}
    return {name: column for name, column in available_columns.items() if name in present_keys}


def format_group_name(factor: str, group: str) -> str:
    return f"against {group}" if factor == TRIAL_TYPE_FACTOR else f"{factor}: {group}"


def format_set_table(title: str, set_results: Metrics, omit_large_breakdowns: bool = False) -> str:
    """Return `set_results` as text. `omit_large_breakdowns` skips those with over MAX_PRINTED_GROUPS groups."""
    rows = {"pooled": set_results["pooled"]}
    for factor, groups in set_results["breakdowns"].items():
        if not omit_large_breakdowns or len(groups) <= MAX_PRINTED_GROUPS:
            rows |= {format_group_name(factor, group): row for group, row in groups.items()}
    lines = [format_metrics_table(title, rows), format_costs_line(set_results["costs"])]
    if intervals := set_results.get("intervals"):
        formatted_intervals = (
            f"{COLUMNS[key].heading} {COLUMNS[key].format_interval(intervals[key])}" for key in ("eer", "min_dcf")
        )
        lines.append(
            f"{CONFIDENCE_LEVEL:.0%} intervals over {set_results['speakers']} speakers: "
            f"{', '.join(formatted_intervals)}"
        )
    return "\n".join([*lines, *(f"Caution: {warning}" for warning in set_results["cautions"])])


def format_costs_line(costs: Metrics) -> str:
    return f"DCF costs: {format_costs(costs)}"


def format_costs(costs: Metrics) -> str:
    return f"Cmiss {costs['miss']:g}, Cfa {costs['false_alarm']:g}, Ptarget {costs['p_target']:g}"


def format_metrics_table(title: str, rows: dict[str, Metrics]) -> str:
    columns = select_columns(rows.values())
    cells = [
        [name, *(column.format_value(row.get(key)) for key, column in columns.items())] for name, row in rows.items()
    ]
    return align_columns([[title, *(column.heading for column in columns.values())], *cells])


def format_differences_table(title: str, differences: Metrics) -> str:
    return align_columns(format_difference_cells(title, differences))


def format_baseline_comparison_table(title: str, metric_key: str, systems: dict[str, Metrics]) -> str:
    """Return a text table with the difference in `metric_key` for each of `systems`."""
    rows = [
        [name, *format_difference_cells(title, {metric_key: differences[metric_key]})[1][1:]]
        for name, differences in systems.items()
    ]
    return align_columns([*format_difference_cells(title, {}), *rows])


def format_difference_cells(title: str, differences: Metrics) -> list[list[str]]:
    cells = [[title, "Difference", f"{CONFIDENCE_LEVEL:.0%} interval", "p, bootstrap", "p, proportion test", "Verdict"]]
    for key, difference in differences.items():
        column = COLUMNS[key]
        interval_text = column.format_interval(difference["interval"], "+") if "interval" in difference else "-"
        p_values = (_format_p_value(difference.get(p_value_key)) for p_value_key in ("p_bootstrap", "p_proportion"))
        cells.append(
            [
                column.heading,
                column.format_value(difference["difference"], "+"),
                interval_text,
                *p_values,
                classify_difference(difference),
            ]
        )
    return cells


def classify_difference(difference: Metrics) -> str:
    """Return "better", "worse" or "unclear" from the confidence interval of `difference`, or "-" if it has none."""
    if "interval" not in difference:
        return "-"
    low, high = difference["interval"]
    return "better" if high < 0 else "worse" if low > 0 else "unclear"


def _format_p_value(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def align_columns(cells: list[list[str]], left_column_count: int = 1) -> str:
    """Return `cells` as text, with the first `left_column_count` columns left-aligned and the rest right-aligned."""
    widths = [max(map(_get_display_width, column)) for column in zip(*cells)]

    def pad_cell(column_index: int, cell: str) -> str:
        padding = " " * (widths[column_index] - _get_display_width(cell))
        return cell + padding if column_index < left_column_count else padding + cell

    return "\n".join("  ".join(pad_cell(*indexed_cell) for indexed_cell in enumerate(row)) for row in cells)


def _get_display_width(text: str) -> int:
    """Return the width of `text` in terminal columns: 2 for a wide CJK character, 0 for a combining mark."""
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") - bool(unicodedata.combining(char)) for char in text)
