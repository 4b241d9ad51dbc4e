"""Rendering of a report as one HTML file, without scripts or external resources."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from fastelm import __version__
from fastelm.files import open_atomic_writer

type Plot = tuple[str, Callable[..., object]]  # a caption, and a function that draws on `ax=`

MATPLOTLIB_STYLE = {
    "svg.fonttype": "none",  # emit text elements, so that the browser supplies the glyphs
    "svg.hashsalt": "fastelm",
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Section:
    """A heading and its content. All text is escaped when it is rendered."""

    heading: str
    text: str = ""
    facts: Sequence[Sequence[str]] = ()  # (label, text) pairs
    table: Sequence[Sequence[str]] = ()  # a header row, then data rows
    text_column_count: int = 1  # the other columns of `table` are right-aligned
    plots: Iterable[Plot] = ()
    source: str = ""  # preformatted text


def write_page(path: Path, title: str, sections: Iterable[Section]) -> None:
    """Write `sections` to `path` as an HTML page, with each plot embedded as SVG."""
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    with matplotlib.rc_context(MATPLOTLIB_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
            title=title, sections=sections, render_plot=_render_plot, version=__version__
        )
    with open_atomic_writer(path) as file:
        file.write(page.encode("utf-8", "replace"))


def _render_plot(draw: Callable[..., object]) -> str:
    figure = Figure(figsize=(5.6, 4), layout="constrained")
    draw(ax=figure.subplots())
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
