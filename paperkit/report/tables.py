"""A table of plain numbers, as Markdown, LaTeX and HTML for people to read."""

import re
from collections.abc import Callable, Collection, Sequence

import pandas as pd

PAPER = "paper_"
_TITLES = {"f1": "F1", "mae": "MAE", "rmse": "RMSE", "spearman": "Spearman", "cross_entropy": "cross-entropy"}
_TITLES |= {"train_cross_entropy": "train cross-entropy", "feed_forward": "feed-forward", "auroc": "AUROC"}
_TITLES |= {"top_1": "top-1", "top_10": "top-10", "later_play_r2": "later play R²"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "×": r"$\times$", "–": "--"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {character: f"{{{character}}}" for character in "[]*"}  # or one that starts a row belongs to the \\ before it


def percent(share: float) -> str:
    """Whole, but for a share that would then pass for none or all."""
    return f"{share:.{1 if 0.0005 <= min(share, 1 - share) < 0.01 else 0}%}"


def readable(table: pd.DataFrame, shares: Collection[str] = ()) -> pd.DataFrame:
    """Text cells. `x` is joined with `x_sd`, or `x_low` and `x_high`. The papers' columns are labelled as theirs.

    The columns `shares` are spelt as percentages.
    """
    columns, bounded = {}, [name for name in table if f"{name}_low" in table and f"{name}_high" in table]
    joined = {f"{name}_sd" for name in table} | {f"{name}_{end}" for name in bounded for end in ("low", "high")}
    for name in table:
        if name in bounded:
            ends = table[[name, f"{name}_low", f"{name}_high"]].to_numpy(float, na_value=float("nan"))
            spell = percent if name in shares else "{:.3f}".format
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
    return title[0].upper() + title[1:] + (" (paper)" if name.startswith(PAPER) else "")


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
        return f"{value:.3f}"
    # Structformer prints its deviations to one decimal, and ".000" would claim more than it does.
    return f"{value:.3f} ± {sd:.{1 if printed and sd == round(sd, 1) else 3}f}"


def escape_markdown(text: str) -> str:
    """Underscores inside a word are left, since they start no emphasis."""
    return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def as_markdown(table: pd.DataFrame, shares: Collection[str] = ()) -> str:
    cells = readable(table, shares)
    rows = [[escape_markdown(cell) for cell in row] for row in (cells.columns, *cells.to_numpy())]
    rows.insert(1, ["---"] * cells.shape[1])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_latex(table: pd.DataFrame, caption: str, label: str, shares: Collection[str] = ()) -> str:
    """Needs the packages booktabs and adjustbox, and XeLaTeX or LuaLaTeX for names in other scripts."""

    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    cells = readable(table, shares)
    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in (cells.columns, *cells.to_numpy()))
    lines = [
        r"% \usepackage{booktabs, adjustbox}",
        r"\begin{table*}\centering",
        rf"\caption{{{escape(caption)}}}\label{{tab:{label}}}",
        r"\begin{adjustbox}{max width=\textwidth}",
        rf"\begin{{tabular}}{{l{'r' * (cells.shape[1] - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}\end{adjustbox}\end{table*}",
    ]
    return "\n".join(lines) + "\n"
