"""A table as LaTeX floats that fit a two-column page. They need booktabs alone, and are never scaled.

What is too wide for 7 pt has its text wrapped, and then its columns continued in another float, as are too many rows.
"""

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence

from paperkit.report.tables import Column

_PAGE, _COLUMN, _HEIGHT = 450, 216, 410  # pt: the narrowest usual page and column, and what a caption leaves of a page
_EM = {8: 8.6, 7: 8.1}  # pt by font size. Computer Modern is wide, and wider in its small sizes
_GAP, _NARROWEST = 6, 8.0  # pt between columns at least; ems of a column of wrapped text
_WIDTHS = {".,:;!'il": 0.29, " fj": 0.34, "()rst": 0.4, "w±×−&@+=<>-": 0.78, "m%#": 0.84, "MW": 1.03}  # ems
_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", '"': r'\texttt{"}', "–": "--", "“": "``", "”": "''"}
_ESCAPES |= {
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "§": r"$\mathsection$",
}
_ESCAPES |= {"²": "$^2$", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
_ESCAPES |= {character: f"\\{character}" for character in "&%$#_{}"}
_ESCAPES |= {
    character: f"{{{character}}}" for character in "[]*"
}  # or one that starts a row belongs to the \\ before it


def as_latex(columns: Sequence[Column], caption: str, label: str) -> str:
    size = 8 if _span(map(_widest, columns), 8) <= _PAGE else 7
    span, lines = _span(map(_widest, columns), size), [r"% \usepackage{booktabs}"]
    kind, room = ("table", _COLUMN) if span <= _COLUMN else ("table*", _PAGE)
    gap = _GAP + min(6, max(0, room - span) // len(columns))
    tables = (table for some in _side_by_side(columns, size) for table in _tabulars(some, size))
    for place, table in enumerate(tables):
        words = rf"\caption{{{_escape(caption, 12)}}}\label{{tab:{label}}}"
        heading = r"\addtocounter{table}{-1}\caption[]{Continued.}" if place else words
        lines += [rf"\begin{{{kind}}}\centering\emergencystretch=3em", *_fallbacks(heading + "".join(table)), heading]
        lines += [rf"\smallskip\fontsize{{{size}}}{{{1.2 * size:g}}}\selectfont\tabcolsep={gap / 2:g}pt"]
        lines += [*table, rf"\end{{{kind}}}"]
    return "\n".join(lines) + "\n"


def _side_by_side(columns: Sequence[Column], size: int) -> Iterator[list[Column]]:
    """As many as fit at a time, each time after those that name the rows."""
    names = list(columns[: 1 if len(set(columns[0].cells)) == len(columns[0].cells) else 2])
    some = names
    for column in columns[len(names) :]:
        if _span(map(_narrowest, [*some, column]), size) > _PAGE:
            yield some
            some = names
        some = [*some, column]
    yield some


def _tabulars(columns: Sequence[Column], size: int) -> Iterator[list[str]]:
    """As many rows as fit at a time. Columns of text share the width that is left, by how much more they need."""
    least, most = [*map(_narrowest, columns)], [*map(_widest, columns)]
    share = min(1, (_PAGE - _span(least, size)) / _EM[size] / max(sum(most) - sum(least), 1e-9))
    widths = [low + share * (high - low) for low, high in zip(least, most, strict=True)]
    titles = [_title_lines(column) for column in columns]
    depth = max(map(len, titles))
    head = zip(*([""] * (depth - len(lines)) + [*map(_escape, lines)] for lines in titles), strict=True)
    aligned = "".join("r" if column.is_numeric else "l" for column in columns)
    start = [rf"\begin{{tabular}}{{@{{}}{aligned}@{{}}}}", r"\toprule", *(_row(line) for line in head), r"\midrule"]
    rows: list[str] = []
    height = depth
    for cells in zip(
        *(_cells(column, width, size) for column, width in zip(columns, widths, strict=True)), strict=True
    ):
        texts, lines = zip(*cells, strict=True)
        if rows and (height + max(lines)) * 1.2 * size > _HEIGHT:
            yield [*start, *rows, r"\bottomrule", r"\end{tabular}"]
            rows, height = [], depth
        rows.append(_row(texts) + r" \addlinespace[2pt]" * any(count > 1 for count in lines))
        height += max(lines) + 0.25
    yield [*start, *rows, r"\bottomrule", r"\end{tabular}"]


def _cells(column: Column, width: float, size: int) -> Iterator[tuple[str, int]]:
    """Each cell, and about how many lines it takes."""
    for cell, (value, spread, is_best) in zip(column.cells, column.parts, strict=True):
        if not column.is_numeric and _ems(cell) > width + 1e-6:
            box = rf"\parbox[t]{{{width * _EM[size]:.0f}pt}}{{\raggedright {_escape(cell, width)}\strut}}"
            yield box, math.ceil(1.1 * _ems(cell) / width)
        else:
            yield (rf"\textbf{{{_escape(value)}}}" if is_best else _escape(value)) + _spread(spread, _escape), 1


def _spread(spread: str, spell: Callable[[str], str] = str) -> str:
    """As it follows its value. With spaces around each ±, the papers' widest tables would not fit."""
    return spell(spread.replace(" ", "")) if spread.startswith("±") else f" {spell(spread)}".rstrip()


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _title_lines(column: Column) -> list[str]:
    """Wrapped to the width of the cells, or of its longest word. An arrow stays with its word."""
    words = re.sub(" (?=[↑↓])", "\N{NO-BREAK SPACE}", column.heading)
    width = max(min(max(map(len, words.split(" "))), 20), min(max(map(len, column.cells), default=0), 14), 8)
    tries = (textwrap.wrap(words, most, break_on_hyphens=False) for most in range(width, 0, -1))
    return next(lines for lines in tries if max(map(_ems, lines)) <= 20)


def _widest(column: Column) -> float:
    bold = 0.4 * bool(column.arrow)
    return max(
        [*(_ems(value + _spread(spread)) + bold for value, spread, _ in column.parts), *map(_ems, _title_lines(column))]
    )


def _narrowest(column: Column) -> float:
    floor = max([_NARROWEST, *map(_ems, _title_lines(column))])
    return _widest(column) if column.is_numeric else min(_widest(column), floor)


def _span(widths: Iterator[float] | Sequence[float], size: int) -> float:
    return sum(width * _EM[size] + _GAP for width in widths) - _GAP


def _ems(text: str) -> float:
    """A text's width, on the generous side."""

    def width(character: str) -> float:
        if not character.isascii() and character not in _ESCAPES and not character.isspace():
            return 1.0 if character.isalpha() and ord(character) < 256 else 4.7  # its code may stand for it
        usual = 0.78 if character.isupper() else 0.5 if character.isdigit() else 0.53
        return next((ems for characters, ems in _WIDTHS.items() if character in characters), usual)

    return sum(map(width, text))


def _escape(text: str, width: float = math.inf) -> str:
    """A word of more than `width` ems may break anywhere."""
    words = re.sub(r"(?<![\w-])-(?=\d)", "−", unicodedata.normalize("NFC", text)).split()
    joints = (r"\allowbreak{}" if _ems(word) > width else "" for word in words)
    spelt = (
        joint.join(_ESCAPES.get(each, each if each.isprintable() else "?") for each in word)
        for word, joint in zip(words, joints, strict=True)
    )
    return " ".join(spelt)


def _fallbacks(text: str) -> list[str]:
    """pdfLaTeX stops at a character that no loaded font has, so it gets the code instead. XeLaTeX skips these lines."""
    foreign = sorted({character for character in text if not character.isascii()})
    codes = (
        rf"\expandafter\providecommand\csname u8:\detokenize{{{each}}}\endcsname{{[U+{ord(each):X}]}}"
        for each in foreign
    )
    return [r"\ifdefined\Umathchar\else\fontencoding{T1}\selectfont", *codes, r"\fi"] if foreign else []
