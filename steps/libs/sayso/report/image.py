"""Rendering of plots to image files with matplotlib."""

import logging
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.core.errors import SaysoError
from sayso.io.atomic import write_atomically
from sayso.report.chart import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("sayso")

IMAGE_FORMATS = ("png", "pdf", "svg")
RC_PARAMS = {
    "text.parse_math": False,  # labels contain user ids and words, in which "$" is literal
    "text.usetex": False,
    "pdf.fonttype": 42,  # TrueType; publishers reject the default, Type 3
    "svg.fonttype": "none",
    "font.size": 10,
}
DASH_PATTERNS = ((), (5, 1.5), (1, 1), (5, 1.5, 1, 1.5), (2.5, 2.5), (8, 1.5, 1, 1.5, 1, 1.5))  # for grayscale
LEGEND_ROW_INCHES = 0.22


def get_image_format(path: Path) -> str:
    if (image_format := path.suffix.lower()[1:]) not in IMAGE_FORMATS:
        raise SaysoError(f"{path}: unsupported image file extension {path.suffix!r}. Use .png, .pdf or .svg.")
    return image_format


@contextmanager
def write_figure(path: Path, size_inches: tuple[float, float]) -> Iterator[Figure]:
    """Yield an empty figure of `size_inches` (width, height), and save it to `path` when the block exits."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # _set_fallback_fonts logs one warning for all
        figure = Figure(size_inches, layout="constrained")
        yield figure
        _set_fallback_fonts(figure, get_image_format(path))
        with write_atomically(path) as file:
            figure.savefig(file, format=get_image_format(path), dpi=300, bbox_inches="tight")


def _set_fallback_fonts(figure: Figure, file_format: str) -> None:
    """Extend matplotlib's font fallback list with the installed families that the figure's text needs."""
    from matplotlib.font_manager import FontProperties, findfont, findSystemFonts, fontManager, get_font
    from matplotlib.patheffects import Normal
    from matplotlib.text import Text

    texts, default_font = figure.findobj(Text), get_font(findfont(FontProperties()))
    characters = {char for text in texts for char in text.get_text() if unicodedata.category(char) not in ("Cc", "Cf")}
    if not (missing_chars := {char for char in characters if not default_font.get_char_index(ord(char))}):
        return
    for path in set(findSystemFonts()) - {entry.fname for entry in fontManager.ttflist}:  # newer than the font cache
        with suppress(OSError, RuntimeError):
            fontManager.addfont(path)
    installed_families = {entry.name for entry in fontManager.ttflist if (entry.style, entry.weight) == ("normal", 400)}
    coverage = {}
    for family in sorted(installed_families, key=lambda name: ("Sans" not in name, name)):
        with suppress(OSError, RuntimeError, ValueError):
            font = get_font(findfont(FontProperties(family=[family]), fallback_to_default=False))
            if "Last Resort" not in family:  # this font has a placeholder glyph for every character
                coverage[family] = {char for char in missing_chars if font.get_char_index(ord(char))}
    families = [default_font.family_name]
    for family in sorted(coverage, key=lambda name: -len(coverage[name])):
        if covered_chars := missing_chars & coverage[family]:
            families.append(family)
            missing_chars -= covered_chars
            # matplotlib embeds every font as TrueType, which is invalid for CFF fonts such as Noto CJK.
            maxp_table = get_font(findfont(FontProperties(family=[family]))).get_sfnt_table("maxp")
            if file_format == "pdf" and not (maxp_table and maxp_table["version"] == (1, 0)):
                for text in texts:
                    if covered_chars.intersection(text.get_text()):
                        text.set_path_effects([Normal()])  # draws outlines
    for text in texts:
        text.set_fontfamily(families)
    if missing_chars and file_format != "svg":  # an SVG viewer selects its own fonts
        log.warning(
            "Warning: no installed font has glyphs for %s. Install a font for that script, such as Noto, "
            "or write an .svg file.",
            " ".join(sorted(missing_chars)[:20]),
        )


def write_chart(path: Path, chart: Chart, width_inches: float = 6) -> None:
    """Write `chart` to the image file `path`. The legend is below the axes, so it cannot cover a curve."""
    styles = {"line": "-", "area": "-", "dashed": "--", "dots": "o"}
    labels = [series.label for series in chart.series if series.label]
    with write_figure(
        path, (width_inches, width_inches * (1 if chart.square else 2 / 3) + LEGEND_ROW_INCHES * len(labels))
    ) as figure:
        axes = figure.subplots()
        lines = [axes.plot(series.x, series.y, styles[series.style], color=series.color)[0] for series in chart.series]
        labeled_lines = [line for line, series in zip(lines, chart.series) if series.label]
        for line, dashes in zip(labeled_lines, cycle(DASH_PATTERNS)):
            line.set_dashes(dashes)
        legend = figure.legend(
            labeled_lines, ["."] * len(labeled_lines), loc="outside lower center", frameon=False, handlelength=3
        )
        for text, label in zip(legend.get_texts(), labels):
            text.set_text(label)  # legend() may drop a label that starts with "_"
        for matplotlib_axis, axis in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
            matplotlib_axis.set_ticks(list(axis.ticks), list(axis.ticks.values()))
            matplotlib_axis.set_label_text(axis.label)
        axes.set(
            title=chart.title,
            xlim=(chart.x.lower_limit, chart.x.upper_limit),
            ylim=(chart.y.lower_limit, chart.y.upper_limit),
        )
        axes.grid(color="0.9")
