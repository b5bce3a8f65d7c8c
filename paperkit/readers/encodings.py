"""Bytes to text, whichever program saved them."""

from functools import partial
from pathlib import Path

import chardet

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030", "cp949")  # with more to choose from, it is right less often
_SAMPLE = 2**20


def encoding_of(path: Path, named: str | None = None) -> str | None:
    """None if the file is no text. A `named` encoding is for text that is not Unicode, as a later export may be."""
    with path.open("rb") as file:
        blocks = iter(partial(file.read, _SAMPLE), b"")
        start = next(blocks, b"")
        sample = start if not start.isascii() else next((block for block in blocks if not block.isascii()), start)
    choices = (*_UNICODE, *(() if named else _CODE_PAGES))
    found = chardet.detect(
        sample, max_bytes=_SAMPLE - 4, include_encodings=choices, no_match_encoding=None, compat_names=False
    )
    return "utf-8" if found["encoding"] == "ascii" else found["encoding"] or named
