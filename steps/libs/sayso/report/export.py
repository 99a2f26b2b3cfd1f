"""Export of metrics tables as CSV, Markdown and LaTeX. User-supplied names and labels are escaped in each format."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sayso.core.errors import SaysoError
from sayso.evaluation.bootstrap import CONFIDENCE_LEVEL
from sayso.evaluation.evaluator import Metrics
from sayso.io.atomic import write_text
from sayso.report.table import (
    COLUMNS,
    MetricColumn,
    align_columns,
    classify_difference,
    format_costs_line,
    format_group_name,
    select_columns,
)

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[*"}  # after \\, LaTeX would parse them as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def _format_metric(column: MetricColumn, row: Metrics, key: str) -> str:
    return column.format_value(row.get(key))


@dataclass(frozen=True)
class MetricsTable:
    label_headings: Sequence[str]  # headings of the leading text columns
    columns: dict[str, MetricColumn]  # metric columns
    rows: Sequence[tuple[Sequence[str], Metrics]]  # (labels, metrics) per row
    notes: Sequence[str] = ()

    def format_cells(
        self,
        escape_label: Callable[[str], str] = str,
        format_metric: Callable[[MetricColumn, Metrics, str], str] = _format_metric,
    ) -> list[list[str]]:
        """Return the heading row and the data rows as strings, using `escape_label` and `format_metric`."""

        def format_labels(labels: Sequence[str]) -> list[str]:
            return [escape_label(" ".join(label.split())) for label in labels]

        heading = format_labels([*self.label_headings, *(column.heading for column in self.columns.values())])
        return [heading] + [
            [*format_labels(labels), *(format_metric(column, row, key) for key, column in self.columns.items())]
            for labels, row in self.rows
        ]


def make_set_table(set_results: Metrics) -> MetricsTable:
    """Return a table of one system's `set_results`, with a pooled row and a row per breakdown group."""
    rows = {"pooled": set_results["pooled"] | _flatten_intervals(set_results["intervals"])}
    for factor, groups in set_results["breakdowns"].items():
        rows |= {format_group_name(factor, group): row for group, row in groups.items()}
    available_columns = COLUMNS | _make_interval_columns("eer", "EER") | _make_interval_columns("min_dcf", "minDCF")
    labeled_rows = [([name], row) for name, row in rows.items()]
    return MetricsTable(
        ["Trials"], select_columns(rows.values(), available_columns), labeled_rows, collect_table_notes(set_results)
    )


def make_comparison_table(comparison: Metrics, brief: bool = False) -> MetricsTable:
    """Return a table with a row per system, pooled and per group, and its difference from the first system.

    `brief` restricts the metrics to EER, minDCF and HTER.
    """
    tested_metric = "hter" if "hter" in next(iter(comparison["systems"].values()))["pooled"] else "eer"

    def make_row(metrics: Metrics, differences: Metrics) -> Metrics:
        if (difference := differences.get(tested_metric)) is None:
            return metrics
        bounds = _flatten_intervals({"difference": difference["interval"]}) if "interval" in difference else {}
        return metrics | difference | bounds | ({"verdict": classify_difference(difference)} if bounds else {})

    systems = comparison["systems"].items()
    rows = [
        (["pooled", name], make_row(system_results["pooled"], comparison["differences"].get(name, {})))
        for name, system_results in systems
    ]
    for factor, groups in comparison["group_differences"].items():
        for group, differences in groups.items():
            rows += [
                (
                    [format_group_name(factor, group), name],
                    make_row(system_results["breakdowns"][factor][group], differences.get(name, {})),
                )
                for name, system_results in systems
            ]
    available_columns = {key: COLUMNS[key] for key in (("eer", "min_dcf", "hter") if brief else COLUMNS)}
    available_columns |= {"difference": MetricColumn(f"{COLUMNS[tested_metric].name} difference", "+.2f")}
    available_columns |= _make_interval_columns("difference", "", "+.2f") | {"verdict": MetricColumn("Verdict", "s")}
    return MetricsTable(
        ["Trials", "System"],
        select_columns((metrics for _, metrics in rows), available_columns),
        rows,
        collect_table_notes(comparison),
    )


def collect_table_notes(results: Metrics) -> list[str]:
    """Return the lines that accompany a table of `results`: DCF costs, warnings and the data tree's note."""
    warnings = [f"Caution: {warning}" for warning in results["cautions"]]
    return [format_costs_line(results["costs"]), *warnings, *filter(None, [results.get("note")])]


def format_text_table(table: MetricsTable) -> str:
    """Return `table` as aligned plain text, without the notes."""
    return align_columns(table.format_cells(), left_column_count=len(table.label_headings))


def format_csv_table(table: MetricsTable) -> str:
    """Return `table` as CSV. The notes are omitted, so that every line is a row."""

    def escape_label(label: str) -> str:
        return f"'{label}" if label.startswith(_FORMULA_PREFIXES) else label

    def format_metric(column: MetricColumn, row: Metrics, key: str) -> str:
        return format(row[key], column.format_spec.strip("+,")) if key in row else ""

    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(table.format_cells(escape_label, format_metric))
    content = buffer.getvalue()
    return content if content.isascii() else f"\ufeff{content}"  # Excel needs the BOM to detect UTF-8


def format_markdown_table(table: MetricsTable) -> str:
    """Return `table` as a Markdown pipe table, followed by the notes."""

    def escape_label(label: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=/)", r"\\\g<0>", label)

    heading, *rows = table.format_cells(escape_label)
    delimiter_row = [":---"] * len(table.label_headings) + ["---:"] * len(table.columns)
    lines = [f"| {' | '.join(cells)} |\n" for cells in (heading, delimiter_row, *rows)]
    return "".join([*lines, *(f"\n{escape_label(' '.join(note.split()))}\n" for note in table.notes)])


def format_latex_table(table: MetricsTable) -> str:
    """Return `table` as a LaTeX tabular that requires no package, with the notes as comments."""

    def escape_label(label: str) -> str:
        return re.sub(r"([-',])(?=\1)", r"\1{}", label.translate(_LATEX_ESCAPES))  # prevents ligatures

    def format_metric(column: MetricColumn, row: Metrics, key: str) -> str:
        return column.format_value(row[key]).replace("-", "$-$") if key in row else "--"

    heading, *rows = (" & ".join(cells) + r" \\" for cells in table.format_cells(escape_label, format_metric))
    begin = rf"\begin{{tabular}}{{{'l' * len(table.label_headings)}{'r' * len(table.columns)}}}"
    notes = [f"% {' '.join(note.split())}" for note in table.notes]
    return "\n".join([*notes, begin, r"\hline", heading, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


FORMATTER_BY_SUFFIX = {".csv": format_csv_table, ".md": format_markdown_table, ".tex": format_latex_table}


def get_table_formatter(path: Path) -> Callable[[MetricsTable], str]:
    if (formatter := FORMATTER_BY_SUFFIX.get(path.suffix.lower())) is None:
        raise SaysoError(f"{path}: unsupported table file extension {path.suffix!r}. Use .csv, .md or .tex.")
    return formatter


def write_tables(paths: Sequence[Path], table: MetricsTable) -> None:
    for path in paths:
        write_text(path, get_table_formatter(path)(table))


def _flatten_intervals(intervals: dict[str, list[float]]) -> Metrics:
    return {
        f"{key}_{bound}": value
        for key, interval in intervals.items()
        for bound, value in zip(("low", "high"), interval)
    }


def _make_interval_columns(key: str, name: str, format_spec: str = "") -> dict[str, MetricColumn]:
    return {
        f"{key}_{bound}": MetricColumn(
            f"{name} {CONFIDENCE_LEVEL:.0%} {bound}", format_spec or COLUMNS[key].format_spec
        )
        for bound in ("low", "high")
    }
