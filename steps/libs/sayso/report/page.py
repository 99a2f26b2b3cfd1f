"""Self-contained HTML pages. Each is rendered only from its JSON results, so the two are always consistent."""

from pathlib import Path

from sayso.evaluation.bootstrap import CONFIDENCE_LEVEL, MIN_BOOTSTRAP_SPEAKERS
from sayso.evaluation.evaluator import TRIAL_TYPE_FACTOR, Metrics
from sayso.io.atomic import write_text
from sayso.report import decisions, export, plots, table
from sayso.report.results import select_system_entries


def write_report(path: Path, results: Metrics) -> None:
    write_text(path, _render_template("report.html", results))


def write_comparison(path: Path, results: Metrics) -> None:
    write_text(path, _render_template("comparison.html", results | {"comparison": results}))


def _render_template(template_name: str, results: Metrics) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters["count"] = "{:,}".format
    environment.globals.update(
        export=export, plots=plots, decision_errors=decisions, table=table, select_system_entries=select_system_entries
    )
    environment.globals.update(
        TRIAL_TYPE=TRIAL_TYPE_FACTOR, MIN_SPEAKERS=MIN_BOOTSTRAP_SPEAKERS, CONFIDENCE=f"{CONFIDENCE_LEVEL:.0%}"
    )
    return environment.get_template(template_name).render(results)
