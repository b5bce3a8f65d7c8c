"""One look for every figure."""

import textwrap
from collections.abc import Sequence

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#333333", "#C9BB1E")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")


def use_theme() -> None:
    sns.set_theme(context="paper", style="ticks", palette=list(COLOURS), font="DejaVu Sans")
    mpl.rcParams.update(
        {
            "axes.spines.right": False,
            "axes.spines.top": False,
            "figure.constrained_layout.use": True,
            "legend.frameon": False,
            "pdf.fonttype": 42,
            "text.parse_math": False,  # a log's `$x$` is text
        }
    )


def shorten(text: object, width: int) -> str:
    """One line that fits a label. Long names lose their middle, since they tend to differ at the ends."""
    line = " ".join(str(text).split())
    return line if len(line) <= width else f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"


def wrap(lines: Sequence[str], width: int, most: int) -> str:
    """At most `most` lines of this width."""
    wrapped = [part for line in lines for part in textwrap.wrap(line, width, subsequent_indent="  ")]
    return "\n".join(wrapped if len(wrapped) <= most else [*wrapped[: most - 1], "…"])


def card(ax: Axes, title: str, text: str, colour: str = "#F1F1F1") -> None:
    """Fill the axes with a titled box of monospaced text."""
    ax.set_axis_off()
    ax.set_title(title, loc="left", fontweight="bold")
    ax.add_patch(FancyBboxPatch((0, 0), 1, 1, "square,pad=0", transform=ax.transAxes, color=colour))
    ax.annotate(
        text, (0, 0.5), (8, 0), "axes fraction", "offset points", va="center", family="DejaVu Sans Mono", fontsize=7.5
    ).set_in_layout(False)
