"""Tests of exported tables and plot images."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from sayso.evaluation import metrics
from sayso.io.trials import TRIAL_TYPES, write_scores
from sayso.report.image import write_figure
from sayso.report.table import align_columns

NAME_OPTIONS = ["--name", "=1+1 | <b>*é*", "--name", r"[a]\input{x} 5%_&--"]


def read_csv_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def saved_figures(monkeypatch):
    """Return a list that collects each saved figure after layout."""
    figures, original_savefig = [], Figure.savefig

    def save_and_record(figure, *arguments, **options):
        original_savefig(figure, *arguments, **options)
        figure.draw_without_rendering()
        figures.append(figure)

    monkeypatch.setattr(Figure, "savefig", save_and_record)
    return figures


def test_csv_table_contains_unformatted_numbers(run_tool, eval_scored_trials):
    run_tool("score.py", "eval_test", "old", "--intervals", "--table", "t.csv")
    pooled, *groups = read_csv_rows("t.csv")
    is_target = eval_scored_trials.trials.target
    assert pooled["Non-targets"] == "2760" and "lang: fa" in [row["Trials"] for row in groups]
    scores = eval_scored_trials.scores
    assert pooled["EER %"] == f"{100 * metrics.compute_eer(scores[is_target], scores[~is_target]):.2f}"
    assert float(pooled["EER 95% low"]) < float(pooled["EER %"]) < float(pooled["EER 95% high"])


def test_table_export_escapes_names_in_every_format(run_tool, eval_scored_trials):
    run_tool(
        "compare_systems.py",
        "eval_test",
        "old",
        "new",
        *NAME_OPTIONS,
        *(f"--table=t.{suffix}" for suffix in ("csv", "md", "tex")),
    )
    assert [row["System"] for row in read_csv_rows("t.csv")[:2]] == ["'=1+1 | <b>*é*", NAME_OPTIONS[3]]
    assert r"| pooled | =1+1 \| \<b\>\*é\* | 120 |" in Path("t.md").read_text()
    latex = Path("t.tex").read_text()
    assert r"pooled & {[}a]\textbackslash{}input\{x\} 5\%\_\&-{}- & 120" in latex
    assert len({len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith(r"\\")}) == 1


def test_table_option_rejects_score_file_path(run_tool, eval_scored_trials):
    assert ".csv, .md or .tex" in run_tool(
        "score.py", "eval_test", "old", "--table", "old/scores/eval.scores", expected_status=2
    )


def test_compare_systems_detects_improvement_only_in_affected_group(run_tool, eval_scored_trials):
    trials, is_persian = eval_scored_trials.trials, eval_scored_trials.trials.test % 2 == 1
    improved_scores = eval_scored_trials.scores + 3 * (trials.target & is_persian)
    write_scores("new/scores/eval.scores", trials, improved_scores)
    group_differences = json.loads(run_tool("compare_systems.py", "eval_test", "old", "new", "--json"))[
        "group_differences"
    ]
    for factor, group, mask in [
        ("lang", "fa", is_persian),
        ("trial type", "TW", trials.trial_type == TRIAL_TYPES.index("TW")),
    ]:
        target_mask = trials.target & (mask | (factor == "trial type"))
        old_eer, new_eer = (
            metrics.compute_eer(scores[target_mask], scores[mask & ~trials.target])
            for scores in (eval_scored_trials.scores, improved_scores)
        )
        assert group_differences[factor][group]["new"]["eer"]["difference"] == pytest.approx(100 * (new_eer - old_eer))
    assert "interval" not in group_differences["gender"]["female"]["new"]["eer"]  # the group has only four speakers

    stdout = run_tool("compare_systems.py", "eval_test", "old", "new", "--by", "lang", "--html", "page.html")
    verdicts = [line.split()[-1] for line in stdout.splitlines() if line.startswith("lang:")]
    assert verdicts == ["-", "unclear", "-", "better"] and "gender" not in stdout
    assert "<bdi>lang: fa</bdi>" in Path("page.html").read_text()


def test_align_columns_accounts_for_wide_characters():
    assert align_columns([["中文", "1"], ["abc", "22"]]) == "中文   1\nabc   22"


def test_det_pdf_has_truetype_fonts_requested_limits_and_nonoverlapping_legend(
    run_tool, eval_scored_trials, saved_figures
):
    run_tool("plot_det.py", "eval_test", "old", "new", "det.pdf", "--by", "type", "--xlim", 1, 50, "--width", 3.4)
    assert b"/Type3" not in Path("det.pdf").read_bytes() and b"/FontFile2" in Path("det.pdf").read_bytes()
    (axes,), (legend,) = saved_figures[0].axes, saved_figures[0].legends
    np.testing.assert_allclose(axes.get_xlim(), [-2.3263, 0], atol=1e-4)  # the normal deviates of 1% and 50%
    assert not legend.get_window_extent().overlaps(axes.get_tightbbox())
    assert "lower first" in run_tool("plot_det.py", "eval_test", "old", "det.pdf", "--ylim", 5, 1, expected_status=2)


def test_plot_det_selects_fallback_font_for_missing_glyph(run_tool, eval_scored_trials, saved_figures):
    from matplotlib.font_manager import FontProperties, findfont, get_font

    character = "\u24b6"  # missing from DejaVu Sans, present in matplotlib's bundled STIX fonts
    run_tool("plot_det.py", "eval_test", "old", "det.png", "--title", character)
    title = saved_figures[0].axes[0].title
    has_glyph = [
        bool(get_font(findfont(FontProperties(family=[name]))).get_char_index(ord(character)))
        for name in title.get_family()
    ]
    assert title.get_text() == character and has_glyph == [False, True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("suffix", "warning_count"), [("png", 1), ("pdf", 1), ("svg", 0)])
def test_missing_glyphs_log_one_warning(tmp_path, caplog, suffix, warning_count):
    path = tmp_path / f"plot.{suffix}"
    with write_figure(path, (2, 2)) as figure:
        figure.subplots().set(title="\u24b6 \U0003fffd", xlabel="\U0003fffc")  # a STIX glyph; unassigned code points
    assert len(caplog.records) == caplog.text.count("glyphs for \U0003fffc \U0003fffd. Install") == warning_count
    assert b"/Type3" not in path.read_bytes()
