"""Draws a plot in the shared style, at the size that the user chose, as PNG, SVG or PDF."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from heterocell.engine.plots import colours
from heterocell.engine.plots.axis_text import TICK_LENGTH, TICK_PAD
from heterocell.engine.plots.gallery import Drawing
from heterocell.engine.plots.grid import GridFigure, NoRoomError
from heterocell.engine.plots.layout import arrange
from heterocell.engine.plots.options import check_order, current, font_size
from heterocell.engine.plots.wrapping import FONT
from heterocell.schemas.plots import PlotFormat, check_pixels, inches

_DPI = {"png": 200, "svg": 200, "pdf": 300}
# Without dates, the same plot has the same bytes.
_METADATA = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None, "Creator": None}}
_WIDENINGS = (1, 1.4, 2, 3, 4.5)
_STYLE: dict[Any, Any] = {
    "axes.edgecolor": colours.INK,
    "axes.formatter.useoffset": False,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titley": 1,
    "font.sans-serif": [FONT, "Arial", "Helvetica"],
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    # TrueType, which journals ask for and which drawing programs can edit.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "heterocell",
    # Hinting would make the width of a text depend on the resolution.
    "text.hinting": "no_hinting",
    # Labels hold users' text, in which a dollar sign is a dollar sign.
    "text.parse_math": False,
    "ytick.alignment": "center",
    **{f"{x}tick.major.size": TICK_LENGTH for x in "xy"},
    **{f"{x}tick.major.width": 0.6 for x in "xy"},
}
# matplotlib's settings and fonts belong to the whole process.
_drawing = threading.Lock()
warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from")


@contextmanager
def finished(drawing: Drawing, dpi: int) -> Iterator[GridFigure]:
    """Yield a plot's figure, laid out by the current options, while the shared style holds."""
    options = current()
    width, height = (inches(each) if each else None for each in (options.width, options.height))
    check_pixels(width or 0, height or 0, dpi)
    small = ("xtick.labelsize", "ytick.labelsize", "legend.fontsize", "legend.title_fontsize")
    sizes: dict[Any, Any] = {"figure.dpi": dpi, **dict.fromkeys(small, font_size())}
    sizes |= {"font.size": font_size(8), "axes.titlesize": font_size()}
    sizes |= {f"{x}tick.major.pad": TICK_PAD * font_size() for x in "xy"}
    with _drawing, mpl.rc_context(_STYLE | sizes):
        for factor in _WIDENINGS:
            figure = drawing()
            check_order()
            try:
                arrange(figure, width or factor * figure.get_figwidth(), height)
                break
            except NoRoomError as error:
                if width or error.length == "height" or factor == _WIDENINGS[-1]:
                    raise
        check_pixels(figure.get_figwidth(), figure.get_figheight(), dpi)
        yield figure


def render(drawing: Drawing, format: PlotFormat) -> bytes:
    """Draw a plot by the current options, and return the bytes of its file."""
    buffer = io.BytesIO()
    dpi = current().dpi or _DPI[format]
    with finished(drawing, dpi) as figure:
        canvas = FigureCanvasAgg(figure)
        if format != "png":
            figure.savefig(buffer, format=format, metadata=_METADATA[format])
            return buffer.getvalue()
        # matplotlib would cut a part of a pixel off, and not round it.
        figure.set_size_inches((np.round(figure.get_size_inches() * dpi) + 1e-6) / dpi)
        canvas.draw()  # type: ignore[no-untyped-call]
        pixels = np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    Image.fromarray(pixels).convert("RGB").save(buffer, "png", compress_level=1, dpi=(dpi, dpi))
    return buffer.getvalue()
