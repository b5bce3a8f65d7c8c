"""One look for every figure."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch
from matplotlib.transforms import ScaledTranslation

from paperkit.report.fonts import MONOSPACED, drawable, families

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#333333", "#C9BB1E")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")


def style(place: int) -> dict[str, Any]:
    """The colour and marker of a series. After the eighth, the colours come round again with other markers."""
    turn, colour = divmod(place, len(COLOURS))
    return {"color": COLOURS[colour], "marker": MARKERS[(colour + turn) % len(MARKERS)]}


def use_theme() -> None:
    sns.set_theme(context="paper", style="ticks", palette=list(COLOURS))
    mpl.rcParams.update(
        {
            "axes.spines.right": False,
            "axes.spines.top": False,
            "figure.constrained_layout.use": True,
            "font.family": families(),
            "legend.frameon": False,
            "pdf.fonttype": 42,
            "text.parse_math": False,  # a log's `$x$` is text
        }
    )


def plot_intervals(ax: Axes, table: pd.DataFrame, x: str, y: str, by: str) -> None:
    """A line for each value of `by`, with bars from `y_low` to `y_high`. Lines are nudged apart so that bars show."""
    groups = table.groupby(by, sort=False)
    for place, (name, rows) in enumerate(groups):
        nudge = ScaledTranslation(0.04 * (place - (len(groups) - 1) / 2), 0, ax.figure.dpi_scale_trans)
        reach = (rows[[f"{y}_low", f"{y}_high"]].to_numpy().T - rows[y].to_numpy()) * [[-1], [1]]
        ax.errorbar(rows[x], rows[y], reach, transform=ax.transData + nudge, elinewidth=0.8, label=name, **style(place))
        for end in ("low", "high"):  # nudged bars do not count towards the limits by themselves
            ax.update_datalim(rows[[x, f"{y}_{end}"]].dropna().to_numpy(float))
    ax.autoscale_view()
    ax.grid(axis="y", color="0.92")


def shorten(text: object, width: int) -> str:
    """One line that fits a label. Long names lose their middle, since they tend to differ at the ends."""
    line = drawable(" ".join(str(text).split()))
    return line if len(line) <= width else f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"


def wrap(lines: Sequence[str], width: int, most: int) -> str:
    """At most `most` lines of this width."""
    wrapped = [part for line in lines for part in textwrap.wrap(drawable(line), width, subsequent_indent="  ")]
    return "\n".join(wrapped if len(wrapped) <= most else [*wrapped[: most - 1], "…"])


def card(ax: Axes, title: str, text: str, colour: str = "#F1F1F1") -> None:
    """Fill the axes with a titled box of monospaced text."""
    ax.set_axis_off()
    ax.set_title(title, loc="left", fontweight="bold")
    ax.add_patch(FancyBboxPatch((0, 0), 1, 1, "square,pad=0", transform=ax.transAxes, color=colour))
    body = ax.annotate(text, (0, 0.5), (8, 0), "axes fraction", "offset points", va="center", fontsize=7.5)
    body.set(family=families(MONOSPACED), in_layout=False)
