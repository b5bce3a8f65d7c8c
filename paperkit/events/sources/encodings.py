"""Bytes to text, whichever program saved them."""

import codecs
import re
from pathlib import Path
from typing import TextIO

import charset_normalizer

from paperkit.errors import PaperkitError
from paperkit.events.description import advice
from paperkit.events.journal import Journal
from paperkit.events.sources.archives import head
from paperkit.events.sources.files import SUPPORTED

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_OTHER_SCRIPTS = ["cp1251", "cp1250", "cp932", "gb18030", "cp949", "big5", "euc_jp", "cp1253", "cp1255", "cp1256"]
_WESTERN = "paperkit-windows-1252"


def _as_western(error: UnicodeError) -> tuple[str, int]:
    """Byte by byte, since joined files can mix it with UTF-8."""
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error(_WESTERN, _as_western)


def open_text(path: Path, name: str, journal: Journal) -> TextIO:
    """Every kind of line end reads as a newline."""
    start = head(path)
    encoding = next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None)
    encoding = encoding or journal.description.encoding or _unmarked_utf16(start)
    # A later export can be UTF-8, which the code page of an earlier one would read wrongly, and with no error.
    if encoding and encoding != "utf-8-sig" and (b"\0" in start or _first_undecodable(path)):
        return path.open(encoding=encoding)
    if len(re.findall(rb"[\x00-\x08\x0e-\x1a]", start)) > len(start) / 20:
        raise PaperkitError(f"{name} is not a kind of file that paperkit reads. Save it as {SUPPORTED}.")
    guess = _guess(sample) if (sample := _first_undecodable(path)) else None
    if sample:
        journal.note(
            f"Text that is not UTF-8 was read as {guess or 'Windows-1252'}. If names look wrong, "
            f"{advice('encoding', '<name>')}."
        )
    return path.open(encoding=guess or "utf-8-sig", errors=_WESTERN)


def _unmarked_utf16(start: bytes) -> str | None:
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2 and start.count(0) < 0.6 * len(start):
            return encoding
    return None


def _first_undecodable(path: Path) -> bytes:
    """The cells with other bytes than ASCII, from the first stretch of the file that is not UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            try:
                decoder.decode(chunk)
            except UnicodeDecodeError:
                cells = (cell for cell in re.split(rb'[,;\t\r\n"]', chunk)[:-1] if not cell.isascii())
                return b" ".join(dict.fromkeys(cells)) or chunk[-100:]
    return b""


def _guess(sample: bytes) -> str | None:
    """Western accents stand alone among plain letters. Other scripts come in runs, where a detector can be trusted."""
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", re.sub(rb"(?<=[\x81-\x9f])[\x40-\x7e]", b"\x80", sample))]
    mostly_utf8 = len(sample) - len(sample.decode(errors="ignore").encode()) < sum(runs) / 5
    if mostly_utf8 or sum(run for run in runs if run > 2) <= sum(runs) / 2:
        return None
    best = charset_normalizer.from_bytes(sample, cp_isolation=_OTHER_SCRIPTS).best()
    return best.encoding if best else None
