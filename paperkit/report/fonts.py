"""A log's names in any script: drawn by an installed font that has them, or else spelt as their codes."""

from functools import cache

from matplotlib import font_manager

from paperkit.errors import printable

PLAIN, MONOSPACED = "DejaVu Sans", "DejaVu Sans Mono"  # these come with matplotlib
_SCRIPTS = ("Arabic", "Bengali", "Devanagari", "Hebrew", "Tamil", "Thai")
_OTHERS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", *(f"Noto Sans {script}" for script in _SCRIPTS)),  # Linux
    *("Arial Unicode MS", "Hiragino Sans", "Apple SD Gothic Neo"),  # macOS
    *("Microsoft YaHei", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),  # Windows
)


def families(first: str = PLAIN) -> list[str]:
    """matplotlib takes each character from the first that has it. It warns of any that is absent or has no weight."""
    installed = {font.name for font in font_manager.fontManager.ttflist if font.weight == 400}
    return list(dict.fromkeys([first, PLAIN, *(name for name in _OTHERS if name in installed)]))


def drawable(text: str) -> str:
    """Codes such as `\\u73a9` keep names apart, where a row of empty boxes would not."""
    text = printable(text)
    return text if text.isascii() else "".join(c if ord(c) in _covered() else ascii(c)[1:-1] for c in text)


@cache
def _covered() -> frozenset[int]:
    fonts = (font_manager.get_font(font_manager.findfont(name)) for name in families())
    return frozenset(code for font in fonts for code in font.get_charmap())
