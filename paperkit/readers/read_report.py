"""What a reading skipped, guessed or repaired, for its report."""

from collections import Counter
from dataclasses import dataclass, field

from paperkit.errors import PaperkitError
from paperkit.readers.description import Description, advice


@dataclass
class ReadReport:
    description: Description
    skipped_lines: Counter[str] = field(default_factory=Counter)  # those that are no rows, by reason
    skipped_files: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)  # the notes that are worth a word wherever the log is used
    text_columns: set[str] = field(default_factory=set)  # that a frame or a Parquet file types as text
    encodings: set[str] = field(default_factory=set)
    day_first: bool | None = None  # as the dates showed
    broken_lines: int = 0
    saw_semicolons: bool = False  # the separator of the locales where 1.234 is over a thousand

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def repair(self, text: str) -> None:
        self.note(text)
        if text not in self.repairs:
            self.repairs.append(text)

    def broken(self, name: str, line: int, cause: str) -> None:
        """Stop, unless the user asked to skip such lines."""
        if not self.description.skip_broken:
            raise PaperkitError(f"Line {line} of {name} {cause}. Mend it, or {advice('skip_broken')} to leave it out.")
        self.broken_lines += 1
        if self.broken_lines <= 5:
            self.note(f"Left out line {line} of {name}, which {cause}.")
