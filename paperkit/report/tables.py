"""A table of plain numbers as text cells, with its best values marked, and those cells as Markdown."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

PAPER = "paper_"
_TITLES = {"f1": "F1", "mae": "MAE", "rmse": "RMSE", "spearman": "Spearman", "cross_entropy": "cross-entropy"}
_TITLES |= {"train_cross_entropy": "train cross-entropy", "feed_forward": "feed-forward", "auroc": "AUROC"}
_TITLES |= {"top_1": "top-1", "top_10": "top-10", "later_play_r2": "later play R²", "rate": "learning rate"}
_HIGHER = (
    "Accuracy, Value accuracy, Field accuracy, Event accuracy, F1, Precision, Recall, AUROC, Spearman, Top-1, Top-10, "
    "Map silhouette, Same clusters in PCA space, PCA clusters silhouette, Map ARI, PCA ARI, Persona probe, "
    "Later play R², Stability, Separation, Personas, Probe"
)
_LOWER = (
    "Cross-entropy, Train cross-entropy, Perplexity, Train loss, Val loss, MAE, RMSE, Brier score, Calibration error"
)
_ARROWS = dict.fromkeys(_HIGHER.split(", "), "↑") | dict.fromkeys(_LOWER.split(", "), "↓")
_NUMBER = re.compile(r"(–|-?[\d,.]+%?)( ± \S+| \(\S+ to \S+\))?")


@dataclass(frozen=True)
class Column:
    """As every format shows it. All of that follows from the text, so the tables of older studies get it too."""

    title: str
    cells: list[str]

    @property
    def measure(self) -> str:
        """The title, without whose values these are."""
        return re.sub(r" \((paper|published)\)$", "", self.title)

    @property
    def arrow(self) -> str:
        """Which way is better, where the rows compete. Percentages describe groups of players, which do not."""
        return _ARROWS.get(self.measure, "") if self.is_numeric and "%" not in "".join(self.cells) else ""

    @property
    def heading(self) -> str:
        return f"{self.title} {self.arrow}" if self.arrow and self.title == self.measure else self.title

    @cached_property
    def is_numeric(self) -> bool:
        return all(map(_NUMBER.fullmatch, self.cells))

    @cached_property
    def parts(self) -> list[tuple[str, str, bool]]:
        """Each cell's value, its spread, and whether it is the best. Values that print alike tie."""
        if not self.is_numeric:
            return [(cell, "", False) for cell in self.cells]
        split = [cell.partition(" ")[::2] for cell in self.cells]
        values = pd.to_numeric(pd.Series([value.replace(",", "").rstrip("%") for value, _ in split]), errors="coerce")
        best = (values.max() if self.arrow == "↑" else values.min()) if self.arrow and values.nunique() > 1 else None
        return [(*cell, bool(value == best)) for cell, value in zip(split, values, strict=True)]


def columns_of(cells: dict[str, Any]) -> list[Column]:
    """From the titles and rows that a manifest holds."""
    return [Column(title, [row[place] for row in cells["data"]]) for place, title in enumerate(cells["columns"])]


def legend(columns: Sequence[Column]) -> str:
    """A sentence to follow a caption, if the table has marks."""
    has_marks = any(is_best for column in columns for *_, is_best in column.parts)
    return (
        " Arrows show which way is better. Bold marks a column's best value, even where chance could explain it."
        * has_marks
    )


def percent(share: float) -> str:
    """Whole, but for a share that would then pass for none or all."""
    return f"{share:.{1 if 0.0005 <= min(share, 1 - share) < 0.01 else 0}%}"


def chosen(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Those of these columns that the table has, with their spreads and the paper's values. All, if none is named."""
    spelt = (whose + name + end for name in names for whose in ("", PAPER) for end in ("", "_sd", "_low", "_high"))
    return table[[name for name in dict.fromkeys(spelt) if name in table]] if names else table


def readable(table: pd.DataFrame, shares: Collection[str] = ()) -> pd.DataFrame:
    """Text cells. `x` is joined with `x_sd`, or `x_low` and `x_high`. A paper's column follows ours, marked as theirs.

    The columns `shares` are spelt as percentages.
    """
    names = list(table)
    table = table[sorted(names, key=lambda name: [*names, name.removeprefix(PAPER)].index(name.removeprefix(PAPER)))]
    columns, bounded = {}, [name for name in table if f"{name}_low" in table and f"{name}_high" in table]
    joined = {f"{name}_sd" for name in table} | {f"{name}_{end}" for name in bounded for end in ("low", "high")}
    for name in table:
        if name in bounded:
            ends = table[[name, f"{name}_low", f"{name}_high"]].to_numpy(float, na_value=float("nan"))
            spell = percent if name in shares else "{:z.3f}".format
            columns[_title(name)] = ["–" if name == "gain" and not row.any() else _interval(row, spell) for row in ends]
        elif name in shares:
            columns[_title(name)] = ["–" if pd.isna(share) else percent(share) for share in table[name]]
        elif name not in joined:
            spreads = table.get(f"{name}_sd", pd.Series(None, index=table.index))
            columns[_title(name)] = [
                _cell(*pair, name.startswith(PAPER)) for pair in zip(table[name], spreads, strict=True)
            ]
    return pd.DataFrame(columns)


def _title(name: str) -> str:
    plain = name.removeprefix(PAPER)
    title = _TITLES.get(plain, plain if " " in plain else plain.replace("_", " "))  # a space marks a title already
    title = title if "_" in title.partition(" ")[0] else title[0].upper() + title[1:]  # a log's own name keeps its case
    return title + " (paper)" * name.startswith(PAPER)


def _interval(ends: Sequence[float], spell: Callable[[float], str]) -> str:
    return "–" if pd.isna(ends[0]) else "{} ({} to {})".format(*map(spell, ends))


def _cell(value: object, sd: float | None, printed: bool) -> str:
    if pd.isna(value):
        return "–"
    if pd.api.types.is_bool(value):
        return "yes" if value else ""
    if not isinstance(value, float):
        return f"{value:,}" if pd.api.types.is_integer(value) else str(value)
    if sd is None or pd.isna(sd):
        return f"{value:z.3f}"
    # Structformer prints its deviations to one decimal, and ".000" would claim more than it does.
    return f"{value:z.3f} ± {sd:.{1 if printed and sd == round(sd, 1) else 3}f}"


def escape_markdown(text: str) -> str:
    """Underscores inside a word are left, since they start no emphasis."""
    return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def as_markdown(columns: Sequence[Column]) -> str:
    def cell(value: str, spread: str, is_best: bool) -> str:
        return f"{'**' * is_best}{escape_markdown(value)}{'**' * is_best} {spread}".strip()

    head = [escape_markdown(column.heading) for column in columns]
    rule = ["---:" if column.is_numeric else "---" for column in columns]
    body = zip(*([cell(*part) for part in column.parts] for column in columns), strict=True)
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))


def cells_of(table: pd.DataFrame, shares: Collection[str] = ()) -> dict[str, Any]:
    """The titles and rows, as a manifest holds them."""
    return dict(readable(table, shares).to_dict("split", index=False))
