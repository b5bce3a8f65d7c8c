"""The kind of each field, with the reason. The papers chose their fields by hand."""

import re
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from typing import Any

import polars as pl

from paperkit.errors import PaperkitError, SettingError, listing
from paperkit.readers.cells import as_id, as_list, as_number, is_sequence, normalised_text
from paperkit.readers.description import Description, advice
from paperkit.readers.names import words
from paperkit.readers.profiling import OWNER, ColumnProfile, profile_column
from paperkit.readers.read_report import ReadReport
from paperkit.readers.times import TimeParser

MODELLED = ("number", "category", "list")
PERSONAL = "personal: "
WITH_COMMAS, POINTS_ASSUMED = ", with decimal commas", ", taking points for decimal marks"
_ID_NAME = re.compile(r"(^|_)(ids?|[gu]uid|code|version|sku)$")
_ROW_NAME = re.compile(
    r"(row|record|event|log|message)?_?(id|[gu]uid)|(row|line)_?(no|num|number)?|(index|unnamed|column).*"
)
_COUNTER_NAME = re.compile(r"(^|_)(rn|index|idx|seq|sequence|serial|n|no|nr|num|number|key|pk)$|^$")
_SESSION_NAME = re.compile(r"(^|_)session(_?(id|uuid|key|num|number|no|count|index|idx))?$")
_CLOCK_NAME = re.compile(r"time|date|stamp|(^|_)(ts|at)($|_)")
_LIKE_AN_ID = "nearly every value is different, like an id"
_OTHER_PLAYERS = "holds other players' ids"
_NEARLY_ALL = 0.95
_ENOUGH = 20  # rows or players, before a pattern in them is more than chance
_MOST_FIELDS = 256
_GLANCE = 20_000  # rows
_MOST_PLACES = 4  # in a vector


@dataclass(frozen=True)
class Field:
    name: str
    column: str
    kind: str
    reason: str
    item: int | None = None  # the place in a vector such as [x, y]
    spelling: dict[str, Any] = field(default_factory=dict)  # of its numbers or times

    def read(self, dtype: pl.DataType) -> pl.Expr:
        cell = pl.col(self.column)
        if self.item is not None:
            cell, dtype = as_list(cell, dtype).list.get(self.item, null_on_oob=True), pl.String()
        if self.kind == "number":
            return as_number(cell, dtype, **self.spelling)
        if self.kind == "clock":
            return TimeParser(**self.spelling).read(cell, dtype)
        if self.kind == "list":
            return as_list(cell, dtype)
        return normalised_text(cell, dtype).str.strip_suffix(".0") if self.spelling else normalised_text(cell, dtype)


def infer_fields(
    rows: pl.LazyFrame, columns: list[str], envelope: dict[str, str], parser: TimeParser, read_report: ReadReport
) -> list[Field]:
    """A decision for every column, from all its values. `envelope` has the columns that are a vendor's own."""
    described = read_report.description
    for setting in ("fields", "kinds", "dictionary"):
        known = [*columns, "event"] if setting == "dictionary" else columns
        if unknown := [name for name in getattr(described, setting) or () if name not in known]:
            raise PaperkitError(f"The setting {setting!r} names {listing(unknown)}. The fields are {listing(columns)}.")
    chooser = _Chooser(rows, columns, envelope, replace(parser, time_format=None), read_report)
    fields = [field for column in columns for field in chooser.decide(column)]
    inferred = [field for field in fields if field.kind in MODELLED and not chooser.is_asked_for(field.column)]
    sparse = {f.name for f in sorted(inferred, key=lambda f: -chooser.profile[f.column].present)[_MOST_FIELDS:]}
    reason = f"not among the {_MOST_FIELDS} fields that most events have"
    return [replace(field, kind="ignore", reason=reason) if field.name in sparse else field for field in fields]


def kinds_among(events: pl.LazyFrame, fields: list[Field], described: Description) -> dict[str, Field]:
    """The stored fields that these events alone would give another kind."""
    open_to_it = (f for f in fields if f.kind in ("number", "category") and f.item is None)
    names = {field.column: field.kind for field in open_to_it if field.column not in described.kinds}
    owned = events.select("player", "time", *names, pl.col("player").hash().alias(OWNER))
    chooser = _Chooser(
        owned, list(names), {}, TimeParser(None, True), ReadReport(replace(described, decimal=described.decimal or "."))
    )
    found = {name: chooser.decide(name)[0] for name in names}
    return {name: field for name, field in found.items() if field.kind != names[name]}


class _Chooser:
    def __init__(
        self,
        rows: pl.LazyFrame,
        columns: list[str],
        envelope: dict[str, str],
        parser: TimeParser,
        read_report: ReadReport,
    ) -> None:
        self._rows, self._envelope, self._parser, self._read_report = rows, envelope, parser, read_report
        self._told, self._schema = read_report.description, rows.collect_schema()
        # A column that the user left out needs only a look for personal details.
        height = int(rows.select(pl.len()).collect().item())
        ids = rows.select(pl.col("player").unique().str.to_lowercase()).collect().to_series()
        self.profile = {
            c: profile_column(rows.head(_GLANCE), c, _GLANCE)
            if self._is_unlisted(c)
            else profile_column(rows, c, height, ids)
            for c in columns
        }
        numeric = [n for n in self.profile.values() if _is_numeric(n)]
        self._marks = [mark for mark in ".," if any(n.decimals[mark] for n in numeric)]

    def is_asked_for(self, column: str) -> bool:
        return column in (*(self._told.fields or ()), *self._told.kinds, *self._told.dictionary)

    def decide(self, column: str) -> list[Field]:
        n = self.profile[column]
        is_unlisted = self._is_unlisted(column)
        if n.personal and (is_unlisted or not self.is_asked_for(column) or self._told.kinds.get(column) == "ignore"):
            kind, reason = "ignore", f"{PERSONAL}{n.personal}"
        elif is_unlisted:
            kind, reason = "ignore", "not among the fields to keep"
        elif self._told.kinds.get(column) == "number" and (places := self._places(column, n)):
            return self._vector_fields(column, places)
        elif column in self._told.kinds:
            kind, reason = self._told.kinds[column], "named in the description"
        elif not n.present:
            kind, reason = "ignore", "always missing"
        elif not self.is_asked_for(column) and (useless := self._why_useless(column, n)):
            kind, reason = "ignore", useless
        elif self._holds_lists(column, n):
            return self._list_fields(column)
        else:
            kind, reason = self._kind(column, n)
        spelling = self._spelling(column, kind, n)
        if kind == "number" and (spelling.get("decimal") == "," or n.decimals[","]):
            reason += WITH_COMMAS
        elif "decimal" in spelling and not (self._told.decimal or n.decimals["."] or self._marks):
            reason += POINTS_ASSUMED
        return [Field(column, column, kind, reason, spelling=spelling)]

    def _is_unlisted(self, column: str) -> bool:
        return column in self._told.skip_fields or (self._told.fields is not None and column not in self._told.fields)

    def _why_useless(self, column: str, n: ColumnProfile) -> str | None:
        name, dtype = words(column), self._schema[column]
        if column in self._envelope:
            return f"{self._envelope[column]}'s own, not the game's"
        if n.distinct == 1 and n.present == n.rows:
            return "the same in every event"
        if _SESSION_NAME.search(name):
            return "names or counts sessions, which are what the models predict"
        if self._holds_lists(column, n):
            return _OTHER_PLAYERS if n.names_players else None
        if n.shared <= n.present / 2 and self._share(as_id(pl.col(column), dtype) == pl.col("player")) >= _NEARLY_ALL:
            return "a copy of the player id"
        if re.search("(user|player|account)_?(id|[gu]uid)$", name):
            return "a player's id"
        if n.names_players:
            return _OTHER_PLAYERS
        is_long = n.whole == n.present and (n.lowest or 0) >= 1e8 and not self._is_clock(column, n)  # a phone number
        if n.is_time and not (is_long and _one_player_each(n)):
            return self._why_no_clock(column, n)
        if n.dates >= _NEARLY_ALL * n.present:
            return "a date or a time of day"
        is_label = not self._is_quantity(column, n)
        if n.distinct == n.rows and self._numbers_rows(name, n):
            return "a row id"
        if is_label and _nearly_all_differ(n):
            return _LIKE_AN_ID
        if not n.shared and n.owners >= _ENOUGH and (is_label or n.distinct == n.owners < n.present == n.whole):
            return "no two players share a value, so it only tells them apart"
        if (is_label or is_long) and _one_player_each(n):
            return f"{PERSONAL}most values belong to one player each, as a name or a number does"
        if n.has_full_names and self._is_one_a_player(column):
            return f"{PERSONAL}a name"
        return None

    def _is_one_a_player(self, column: str) -> bool:
        """Players go through many items and heroes, and keep their name."""
        values = self._rows.drop_nulls(column).group_by("player").agg(pl.col(column).n_unique())
        return bool(values.select((pl.col(column) == 1).mean() > 0.9).collect().item())

    def _why_no_clock(self, column: str, n: ColumnProfile) -> str | None:
        read = self._parser.read(pl.col(column), self._schema[column])
        apart = (read - pl.col("time")).abs()
        if self._share(apart < timedelta(seconds=1)) == 1 and self._share(apart == timedelta()) >= _NEARLY_ALL:
            return "a copy of the time"
        if self._share(apart < timedelta(days=2)) >= _NEARLY_ALL:
            as_written = replace(self._parser, timezone=None).read(pl.col(column), self._schema[column])
            is_day = self._share(as_written == as_written.dt.truncate("1d")) == 1
            return "a copy of the time" if is_day or not self._is_clock(column, n) else None
        is_label = not self._is_clock(column, n) and not self._is_quantity(column, n)
        return _LIKE_AN_ID if is_label and _nearly_all_differ(n) else None

    @staticmethod
    def _numbers_rows(name: str, n: ColumnProfile) -> bool:
        """For a column with a different value in every row."""
        if _ROW_NAME.fullmatch(name) and n.numbers in (0, n.whole):
            return True
        if n.rows < _ENOUGH:
            return False
        if _ID_NAME.search(name) or not n.numbers:
            return True
        assert n.highest is not None and n.lowest is not None
        is_dense = n.rows >= 10 * _ENOUGH and n.highest - n.lowest < 1.05 * n.rows
        return n.whole == n.rows and (is_dense or bool(_COUNTER_NAME.search(name)))

    def _kind(self, column: str, n: ColumnProfile) -> tuple[str, str]:
        if column in self._told.dictionary:
            return "category", "has a dictionary"
        if self._is_clock(column, n):
            return "clock", "a second clock"
        if n.distinct == 1:  # standardised, a number with one value could not be told from a missing one
            return "category", "one value, which marks some events"
        if self._is_quantity(column, n):
            others = n.present - n.numbers
            return (
                "number",
                f"numbers; {others:,} other cells count as missing" if others else "every value is a number",
            )
        rare = n.distinct > 50 and n.shared < n.present
        return "category", f"{n.distinct:,} distinct values" + "; the rare ones are pooled" * rare

    @staticmethod
    def _is_clock(column: str, n: ColumnProfile) -> bool:
        return n.is_time and (not _is_numeric(n) or bool(_CLOCK_NAME.search(words(column))))

    @staticmethod
    def _is_quantity(column: str, n: ColumnProfile) -> bool:
        return _is_numeric(n) and not n.padded and not _ID_NAME.search(words(column))

    def _spelling(self, column: str, kind: str, n: ColumnProfile) -> dict[str, Any]:
        if kind == "clock":
            return asdict(self._parser)
        if kind == "category" and n.point_zero and n.whole == n.present:  # 101.0 is the item 101
            return {"whole": True}
        return {"decimal": self._decimal(column, n)} if kind == "number" and any(n.either.values()) else {}

    def _decimal(self, column: str, n: ColumnProfile) -> str:
        """What 1.234 and 1,234 mean here: as the user says, or as the column's other values show, or the log's."""
        marks = [mark for mark in ".," if n.decimals[mark]] or self._marks
        if self._told.decimal or len(marks) == 1:
            return self._told.decimal or marks[0]
        # 1.234 beside 987, where semicolons suggest a decimal comma, and no thousand goes unmarked
        might_group = (marks or self._read_report.saw_semicolons) and n.whole and not n.large
        if n.either[","] or might_group:
            raise SettingError(
                f"The field {column!r} has numbers such as {n.either[','] or n.either['.']!r}, which are ambiguous: "
                f"the mark could be for decimals or for thousands. For 1.234,5, {advice('decimal', ',')}; for "
                '1,234.5, ".".',
                "decimal",
            )
        return "."

    def _share(self, condition: pl.Expr) -> float:
        return float(self._rows.select(condition.mean()).collect().item() or 0)

    def _holds_lists(self, column: str, n: ColumnProfile) -> bool:
        return is_sequence(self._schema[column]) or n.lists > n.present / 2

    def _lists(self, column: str) -> pl.Series:
        lists = self._rows.select(column).unique().select(items=as_list(pl.col(column), self._schema[column]))
        return lists.drop_nulls().collect()["items"]

    def _places(self, column: str, n: ColumnProfile) -> int:
        return min(self._lists(column).list.len().max() or 0, _MOST_PLACES) if self._holds_lists(column, n) else 0  # type: ignore[return-value]

    @staticmethod
    def _vector_fields(column: str, places: int) -> list[Field]:
        reason = f"one of {places} numbers in a vector"
        return [Field(f"{column}.{place}", column, "number", reason, place) for place in range(places)]

    def _list_fields(self, column: str) -> list[Field]:
        """A list of tags, or a vector such as [x, y]: always the same few places, and many different numbers."""
        items = self._lists(column)
        shortest, longest = items.list.len().min(), items.list.len().max()
        if not isinstance(longest, int) or not longest:
            return [Field(column, column, "ignore", "always missing")]
        if shortest == longest <= _MOST_PLACES and not _ID_NAME.search(words(column)):
            distinct = items.explode().unique()
            if len(distinct) > 50 and not distinct.cast(pl.Float64, strict=False).has_nulls():
                return self._vector_fields(column, longest)
        return [Field(column, column, "list", f"lists of up to {longest} values")]


def _one_player_each(n: ColumnProfile) -> bool:
    """Whether most values belong to one player, who has no others. The rare ones of a catalogue are spread wider."""
    return n.owners >= max(_ENOUGH, 0.5 * n.distinct, 0.9 * n.unshared)


def _nearly_all_differ(n: ColumnProfile) -> bool:
    return n.distinct > max(50, 0.9 * n.present)


def _is_numeric(n: ColumnProfile) -> bool:
    return bool(n.numbers) and n.numbers + n.blanks >= _NEARLY_ALL * n.present
