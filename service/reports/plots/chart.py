"""The look that all plots share, and their way into a file.

Margins are worked out here from the texts' widths, since Matplotlib's own layout would draw each
figure twice. Its fonts and settings are global, so all drawing must happen on one thread at a time.
"""

import io
import logging
import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from PIL import Image

from service.reports.catalog import ImageFormat
from service.reports.palette import INK, MUTED, RULE
from service.reports.wording import shorten, width

Key: TypeAlias = dict[str, Any]
"""The style of a line or a marker in a legend."""

WIDTH = 6.4  # inches: narrow enough for its text to be read on a phone
_PNG_DPI = 200
_LINE_LETTERS = 92
_MARGIN = 0.1
_TITLE_HEIGHT = 0.36
_NOTE_HEIGHT = 0.17
_LEGEND_LINE_HEIGHT = 0.2
_KEY_WIDTH = 0.25
_TICK_ROOM = 0.1  # a tick and the gap to its label
LINE_HEIGHT = 0.19

# Matplotlib's own font covers Latin, Greek, Cyrillic, Arabic and Hebrew. A PNG takes other scripts
# from these where they are installed; an SVG takes them from its reader's fonts.
_FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback", "Arial Unicode MS"),
    *("Noto Sans Devanagari", "Noto Sans Bengali", "Noto Sans Tamil", "Noto Sans Thai"),
)


def _set_style() -> None:
    installed = set(fontManager.get_font_names())
    fallbacks = [name for name in _FALLBACK_FONTS if name in installed]
    matplotlib.rcdefaults()  # The machine's matplotlibrc is for other programs.
    matplotlib.rcParams.update(
        {
            "text.parse_math": False,  # A column may be named `$x$`.
            "svg.fonttype": "none",
            "svg.hashsalt": "plot",  # The same job always gives the same bytes.
            "font.family": ["sans-serif", *fallbacks],
            "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
            "font.size": 9,
            "text.hinting": "no_hinting",  # It is slow, and does not show at this resolution.
            "text.color": INK,
            "axes.labelcolor": INK,
            "axes.edgecolor": MUTED,
            "axes.linewidth": 0.6,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.axisbelow": True,
            "axes.titlesize": 9,
            "axes.titlelocation": "left",
            "axes.formatter.limits": (-5, 8),
            "grid.color": RULE,
            "grid.linewidth": 0.5,
            "xtick.color": MUTED,
            "ytick.color": MUTED,
            "xtick.major.width": 0.6,
            "ytick.major.width": 0.6,
        }
    )
    # Each of these would put callers' text, or a line for every label, into the service's log.
    warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from", UserWarning)
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


_set_style()


@dataclass(eq=False)
class Chart:
    """A figure, with the words that belong above it."""

    title: str
    height: float  # inches, without the heading and the legend
    notes: list[str] = field(default_factory=list)
    bitmap_dpi: int = 150  # of the parts of an SVG that hold too many shapes to list
    figure: Figure = field(init=False)
    room: dict[str, float] = field(init=False)
    """The inches on each side that are kept free of the axes and their ticks."""

    def __post_init__(self) -> None:
        self.title = shorten(self.title, 66)
        self.figure = Figure((WIDTH, self.height))
        self.room = dict.fromkeys(("left", "right", "top", "bottom"), _MARGIN)

    def write_beside(
        self, axes: Axes, side: Literal["left", "right"], texts: dict[float, str], size: float = 9
    ) -> None:
        """Label places along the vertical axis, with plain text: ticks are slow to make."""
        x, align = (-0.012, "right") if side == "left" else (1.012, "left")
        along = axes.get_yaxis_transform()
        for place, text in texts.items():
            axes.text(x, place, text, transform=along, size=size, ha=align, va="center_baseline")
        self.room[side] += _TICK_ROOM + max(text_inches(text, size) for text in texts.values())
        axes.yaxis.set_visible(False)
        axes.spines[side].set_visible(False)

    def add_legend(self, entries: Sequence[tuple[Key, str]]) -> None:
        """Put a legend below the plot, in as many columns as fit. Matplotlib's own is slow."""
        if not entries:
            return
        names = [shorten(name, 34) for _, name in entries]
        column = _KEY_WIDTH + max(map(text_inches, names)) + 2 * _MARGIN
        lines = -(-len(names) // max(1, int((WIDTH - 2 * _MARGIN) / column)))
        columns = -(-len(names) // lines)
        inches, left = self.figure.dpi_scale_trans, (WIDTH - columns * column) / 2 + _MARGIN
        for place, ((key, _), name) in enumerate(zip(entries, names, strict=True)):
            x = left + place % columns * column
            y = (lines - place // columns - 0.2) * _LEGEND_LINE_HEIGHT
            ends = x + _KEY_WIDTH * np.array([0, 0.35, 0.7])
            self.figure.add_artist(Line2D(ends, [y] * 3, markevery=[1], transform=inches, **key))
            self.figure.text(x + _KEY_WIDTH, y, name, transform=inches, va="center_baseline")
        self._grow("bottom", lines * _LEGEND_LINE_HEIGHT + _MARGIN / 2)

    def add_heading(self) -> None:
        """Write the title and the notes into the picture, for one that stands alone."""
        text = " ".join(self.notes)
        lines = textwrap.wrap(text, _LINE_LETTERS * len(text) // max(1, width(text)) or 1)
        self._grow("top", _TITLE_HEIGHT + len(lines) * _NOTE_HEIGHT + _MARGIN / 2)
        total = self.figure.get_figheight()
        left = _MARGIN / WIDTH
        self.figure.text(left, 1 - _MARGIN / total, self.title, size=11, weight="bold", va="top")
        below = 1 - _TITLE_HEIGHT / total
        self.figure.text(
            left, below, "\n".join(lines), size=8.5, color=MUTED, va="top", linespacing=1.4
        )

    def save(self, image_format: ImageFormat) -> bytes:
        self._place_axes()
        file = io.BytesIO()
        if image_format == "png":
            self.figure.set_dpi(_PNG_DPI)
            canvas = FigureCanvasAgg(self.figure)
            canvas.draw()  # type: ignore[no-untyped-call]
            size, pixels = canvas.get_width_height(), canvas.buffer_rgba()  # type: ignore[no-untyped-call]
            image = Image.frombytes("RGB", size, pixels, "raw", "RGBX")  # packs faster than RGBA
            image.save(file, "png", compress_level=1, dpi=(_PNG_DPI, _PNG_DPI))
        else:
            unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            metadata = {**unsigned, "Title": self.title}
            self.figure.savefig(file, format="svg", dpi=self.bitmap_dpi, metadata=metadata)
        return file.getvalue()

    def _grow(self, side: str, inches: float) -> None:
        self.room[side] += inches
        self.figure.set_figheight(self.figure.get_figheight() + inches)

    def _place_axes(self) -> None:
        """Give all axes of the grid the room around them that any one needs."""
        panels, room = self.figure.axes, self.room
        left, right, top, bottom = np.max([_room_around(axes) for axes in panels], axis=0)
        lines, columns, *_ = panels[0].get_subplotspec().get_geometry()  # type: ignore[union-attr]
        total = self.figure.get_figheight()
        cell_width = (WIDTH - room["left"] - room["right"]) / columns
        cell_height = (total - room["top"] - room["bottom"]) / lines
        size = (cell_width - left - right) / WIDTH, (cell_height - top - bottom) / total
        for place, axes in enumerate(panels):
            x = room["left"] + place % columns * cell_width + left
            y = room["bottom"] + (lines - 1 - place // columns) * cell_height + bottom
            axes.set_position((x / WIDTH, y / total, *size))
            # Said outright, or Matplotlib would measure every tick again.
            axes.xaxis.set_label_coords(0.5, -(_TICK_ROOM + LINE_HEIGHT) / (size[1] * total))
            axes.yaxis.set_label_coords(-(left - LINE_HEIGHT + 0.03) / (size[0] * WIDTH), 0.5)


def _room_around(axes: Axes) -> tuple[float, float, float, float]:
    """The inches that ticks, labels and the title take: left, right, top and bottom."""
    left = right = top = bottom = 0.0
    if axes.xaxis.get_visible():
        right = _widest_tick(axes.xaxis) / 2
        has_words = axes.get_xlabel() or axes.xaxis.get_major_formatter().get_offset()
        bottom = _TICK_ROOM + LINE_HEIGHT * (1.8 if has_words else 1)
    if axes.yaxis.get_visible():
        left = _TICK_ROOM + _widest_tick(axes.yaxis) + (LINE_HEIGHT if axes.get_ylabel() else 0)
        top = LINE_HEIGHT if axes.yaxis.get_major_formatter().get_offset() else 0
    return left, right, top + (LINE_HEIGHT + 0.05 if axes.get_title("left") else 0), bottom


def _widest_tick(axis: Axis) -> float:
    texts = axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))
    return max(map(text_inches, texts), default=0)


def text_inches(text: str, size: float = 9) -> float:
    """How wide a line of text is at `size` points."""
    return sum(map(_letter_width, text)) * size / 72


@lru_cache(maxsize=4096)
def _letter_width(letter: str) -> float:
    """In units of the font's size. Measured between two others, so that spacing counts."""
    measure = text_to_path.get_text_width_height_descent
    font = FontProperties(size=1)
    advance: float = measure(f"|{letter}|", font, False)[0] - measure("||", font, False)[0]
    return max(advance, width(letter) - 1)


class _Grouped(ScalarFormatter):
    """Writes 1,200,000, which is easier to read than 1200000."""

    def format_ticks(self, values: list[float]) -> list[str]:
        texts = super().format_ticks(values)
        if max(map(abs, values), default=0) < 10_000:
            return texts
        return [re.sub(r"^(−?)(\d+)", lambda m: f"{m[1]}{int(m[2]):,}", text) for text in texts]


def name_axis(axis: Axis, name: str, whole: bool = False) -> None:
    """Label an axis of numbers; of `whole` ones, such as counts."""
    axis.set_label_text(shorten(name, 48))
    axis.set_major_formatter(_Grouped())
    steps = [1, 2, 5, 10] if whole else [1, 2, 2.5, 5, 10]
    axis.set_major_locator(
        MaxNLocator(6, steps=steps, integer=whole, min_n_ticks=1 if whole else 3)
    )
