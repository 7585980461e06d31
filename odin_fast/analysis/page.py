"""What the reports are made of, and how one is written."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from odin_fast import __version__
from odin_fast.io.files import PathLike, replacing

_WIDTH = 5.4  # inches


class Finding(NamedTuple):
    kind: str  # a verdict, "note" or "warning"
    headline: str
    detail: str


class Picture(NamedTuple):
    caption: str
    source: str
    is_wide: bool = False


def new_axes(height: float = 2.8, *, is_wide: bool = False) -> Axes:
    ax = Figure((_WIDTH * (1 + is_wide), height), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def picture(ax: Axes, caption: str) -> Picture:
    figure, drawing = ax.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    with (
        rc_context({"svg.fonttype": "none", "svg.hashsalt": "odin_fast"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        figure.savefig(drawing, format="svg", dpi=150, metadata={"Date": None})
    encoded = base64.b64encode(drawing.getvalue()).decode()
    return Picture(caption, f"data:image/svg+xml;base64,{encoded}", figure.get_figwidth() > _WIDTH)


def short(value: float, digits: int = 2) -> str:
    """With no exponent unless it is very large or small."""
    return f"{float(f'{value:.{digits}g}'):,g}"


def write(path: PathLike, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    text = environment.get_template(template).render(version=__version__, **values)
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")
