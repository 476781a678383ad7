"""The look that all plots share, and their way into a file.

Matplotlib's fonts and settings are global, so all drawing must happen on one thread at a time.
"""

import io
import logging
import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from service.reports.catalog import ImageFormat
from service.reports.palette import INK, MUTED, RULE
from service.reports.wording import shorten, width

WIDTH = 6.4  # inches: narrow enough for its text to be read on a phone
_PNG_DPI = 200
_LINE_LETTERS = 92
_MARGIN = 0.1
_TITLE_HEIGHT = 0.36
_NOTE_HEIGHT = 0.17
_LEGEND_LINE_HEIGHT = 0.22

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
            "figure.constrained_layout.w_pad": _MARGIN,
            "figure.constrained_layout.h_pad": _MARGIN / 2,
            "grid.color": RULE,
            "grid.linewidth": 0.5,
            "xtick.color": MUTED,
            "ytick.color": MUTED,
            "xtick.major.width": 0.6,
            "ytick.major.width": 0.6,
            "legend.frameon": False,
            "legend.handletextpad": 0.3,
            "legend.handlelength": 1.4,
            "legend.columnspacing": 1.2,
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

    def __post_init__(self) -> None:
        self.title = shorten(self.title, 66)
        self.figure = Figure((WIDTH, self.height), layout="constrained")

    def add_legend(self, entries: Sequence[tuple[Artist, str]]) -> None:
        """Put a legend below the plot, in as many columns as fit."""
        if not entries:
            return
        names = [shorten(name, 34) for _, name in entries]
        most_columns = (_LINE_LETTERS - 6) // (max(map(width, names)) + 6)
        lines = -(-len(names) // most_columns)
        columns = -(-len(names) // lines)
        # Matplotlib fills columns first, and people read along lines.
        order = sorted(range(len(names)), key=lambda place: place % columns)
        handles, names = [entries[i][0] for i in order], [names[i] for i in order]
        self.figure.legend(handles, names, loc="outside lower center", ncols=columns)
        self.figure.set_figheight(self.figure.get_figheight() + lines * _LEGEND_LINE_HEIGHT)

    def add_heading(self) -> None:
        """Write the title and the notes into the picture, for one that stands alone."""
        text = " ".join(self.notes)
        lines = textwrap.wrap(text, _LINE_LETTERS * len(text) // max(1, width(text)) or 1)
        body = self.figure.get_figheight()
        total = body + _TITLE_HEIGHT + len(lines) * _NOTE_HEIGHT + _MARGIN
        self.figure.set_figheight(total)
        self.figure.set_layout_engine(ConstrainedLayoutEngine(rect=(0, 0, 1, body / total)))
        left = _MARGIN / WIDTH
        self.figure.text(left, 1 - _MARGIN / total, self.title, size=11, weight="bold", va="top")
        below = 1 - _TITLE_HEIGHT / total
        self.figure.text(
            left, below, "\n".join(lines), size=8.5, color=MUTED, va="top", linespacing=1.4
        )

    def save(self, image_format: ImageFormat) -> bytes:
        file = io.BytesIO()
        if image_format == "png":
            quick = {"compress_level": 3}
            self.figure.savefig(
                file, format="png", dpi=_PNG_DPI, metadata={"Software": None}, pil_kwargs=quick
            )
        else:
            unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            metadata = {**unsigned, "Title": self.title}
            self.figure.savefig(file, format="svg", dpi=self.bitmap_dpi, metadata=metadata)
        return file.getvalue()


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
