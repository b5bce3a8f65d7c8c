"""Real money in a log: as a description or the tool's layout declares it, or from a table that leaves no doubt."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from paperkit.errors import PaperkitError, Unsupported, listing, require
from paperkit.events.repeats import without_repeats
from paperkit.readers.cells import as_id, as_number, as_text, normalised_text
from paperkit.readers.event_types import SERVER
from paperkit.readers.fields import Field
from paperkit.readers.joining import Joined
from paperkit.readers.layouts import Layout, RevenueRule, any_of
from paperkit.readers.names import EVENT_ID, words

PAYMENTS, NONE = "payments.parquet", "none"
_WHOLE = "JPY|KRW|VND|IDR|CLP|HUF|TWD|COP|INR|RUB|KZT|PHP|THB"  # currencies whose prices are large whole numbers
_CODES = f"USD|EUR|GBP|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|TRY|BRL|MXN|ARS|CNY|HKD|SGD|MYR|ILS|AED|SAR|ZAR|UAH|{_WHOLE}"
_CODE = rf"({_CODES.lower()})"
_AMOUNT = r"((iap|purchase|event)_)?(revenue|price|amount|value|spend)"
# Names as `words` spells them. Events must match whole, since `purchase_intent` is no purchase.
_PAYMENT = re.compile(
    r"((in_app|iap|real_money)_)?(purchase[ds]?|payments?|iaps?|buy|transactions?)"
    r"(_(complete|completed|success\w*|succeeded))?|order_completed?|verified_revenue|subscription_(purchased?|renew\w*)"
)
_REFUND = re.compile(r"((purchase|iap|payment|order)_)?(refund(ed|s)?|chargebacks?)(_(issued|processed|completed?))?")
_FAILED = r"fail(ed|ure)?|cancel(l?ed)?|declined|error|pending|restored?"
_UNPAID = re.compile(
    rf"(^|_)({_FAILED}|view(ed)?|shown?|impression|click(ed)?|cart|wishlist)(_|$)|"
    r"^(?=.*(checkout|purchase|payment|order))(.*_)?(start(ed)?|initiated?|attempt(ed)?|begin)(_|$)"
)
# Fields that cast doubt on a payment: flags, states, and by their values any field.
_FLAG = re.compile(
    r"(^|_)(sandbox|test(er)?|debug|qa|internal|refunded|refund|failed|cancell?ed|fraud|trial)"
    r"(_(purchase|user|account|mode|at))?$"
)
_STATUS = re.compile(r"(^|_)(status|state|result|outcome|success\w*|valid\w*|verified|env(ironment)?)$")
_DOUBTFUL = re.compile(rf"^(user_|purchase_)?({_FAILED}|refund(ed)?|chargeback|sandbox|tester|staging|dev(elopment)?)$")
_MEANS = re.compile(r"(^|_)(pa(y|id)_(with|in)|(pay|payment|price|cost)_(type|method))$")
_TRANSACTION = re.compile(r"^(?!.*original).*(transaction|order|receipt|txn|tx|purchase)_id$")
_TRUTHS = {"true": ["true", "1", "yes", "y", "t"], "false": ["false", "0", "no", "n", "f"]}
_OFF, _MOST_STATES = set(_TRUTHS["false"]), 1000
_DECLARE = 'To say where real money is, set revenue = { amount = "<field>", ... } in a .toml description.'
_PAID, _CURRENCY, _REFUNDS, _ID = " paid", " currency", " refunds", " transaction"


def write_revenue(rows: pl.LazyFrame, fields: list[Field], joined: Joined, folder: Path) -> dict[str, Any]:
    """Writes the payments. Returns the report's `revenue`, and a line on what counts or on why nothing does."""
    try:
        paid = _Ledger(rows, fields, joined).payments()
    except Unsupported as doubt:
        return {"revenue": None, "revenue_note": f"{doubt}. {_DECLARE}"}
    paid.select("player", "time", "event", amount=_PAID).write_parquet(folder / PAYMENTS)
    total, currency = round(float(paid[_PAID].sum()), 2), paid[_CURRENCY].max()
    payers = paid.filter(pl.col(_PAID) > 0)["player"].n_unique()
    sources = paid.filter(pl.col(_PAID) > 0).group_by(" amount").agg(pl.col("event").unique().sort()).sort(" amount")
    note = "; ".join(f"{amount} in {listing(events, 4)} events" for amount, events in sources.rows())
    refunds = f", less {count:,} refunded" if (count := int((paid[_PAID] < 0).sum())) else ""
    return {"revenue": {"total": total, "currency": currency, "payers": payers}, "revenue_note": note + refunds}


@dataclass
class _Ledger:
    rows: pl.LazyFrame
    fields: list[Field]
    joined: Joined

    def __post_init__(self) -> None:
        described = self.joined.description
        self.told, self.schema = described.revenue, self.rows.collect_schema()
        self.rows = self.rows.with_columns(pl.col("event").str.strip_suffix(SERVER))
        self.names = list(dict.fromkeys(field.column for field in self.fields))
        self.skipped = described.unwanted  # which give no amount, but can still show that a sum would be wrong
        self.own = [name for name in self.names if name not in self.joined.envelope]

    def payments(self) -> pl.DataFrame:
        """A row a payment or refund. Raises `Unsupported` with the cause where a total might be wrong."""
        require(self.told != NONE, 'the setting revenue is "none"')
        if isinstance(self.told, dict):
            rule = RevenueRule(**self.told)
            for name in filter(None, (rule.amount, rule.quantity, rule.transaction, *rule.exclude)):
                self._check_field(name)
            if rule.currency and not re.fullmatch("[A-Z]{3}", rule.currency):
                self._check_field(rule.currency)
            return self._total(self._rows([(rule, Layout())]), rule.amount)
        layouts = self.joined.layouts
        rules = [(RevenueRule(**rule), layout) for layout in layouts for rule in layout.revenue]
        rules = [
            (rule, layout) for rule, layout in rules if self._column(rule.amount, layout) not in ("", *self.skipped)
        ]
        named = self.told and self._check_field(self.told)
        if rules and named in (None, *(self._column(rule.amount, layout) for rule, layout in rules)):
            paid = self._rows([(self._with_refunds(rule, layout), layout) for rule, layout in rules])
            if (paid[_PAID] > 0).any():
                self._check_flags(paid, is_plain=False)
                return self._total(paid, rules[0][0].amount)
        return self._of_a_plain_table(named or self._amount())

    def _amount(self) -> str:
        """A `price` can be in gems, so it takes the word revenue, or a currency in the name or beside it."""
        stems = {name: words(name.rpartition(".")[2]) for name in self.own if name not in self.skipped}
        priced = [name for name, stem in stems.items() if re.fullmatch(_AMOUNT, stem)]
        found = [n for n, stem in stems.items() if re.fullmatch(rf"{_AMOUNT}_(in_)?{_CODE}|{_CODE}(_{_AMOUNT})?", stem)]
        found = found or [name for name in priced if stems[name].endswith("revenue")]
        if not found and any(map(_names_currency, self.own)):
            found = [name for name in priced if self._events(name, _PAYMENT)]
        require(found, "no field is known to be real money")
        require(len(found) == 1, f"each of {listing(found)} could be the amount paid")
        return found[0]

    def _of_a_plain_table(self, amount: str) -> pl.DataFrame:
        events = self._events(amount)
        others = [name for name in events if not (_REFUND.fullmatch(words(name)) or _UNPAID.search(words(name)))]
        require(others, f"no payment has an amount in {amount!r}")
        unclear = [name for name in others if not _PAYMENT.fullmatch(words(name))]
        is_clear = not unclear or (len(others) == 1 and (self.told or others == ["event"]))  # it has no event column
        require(is_clear, f"{amount!r} is also on {listing(unclear, 4)}, which may be no payments")
        code = re.search(rf"(?:^|_){_CODE}(?:_|$)", words(amount))
        rule = RevenueRule(amount, others, currency=code[1].upper() if code else "")
        paid = self._rows([(self._with_refunds(rule, Layout()), Layout())])
        self._check_flags(paid, is_plain=True)
        sizes, currency = paid[_PAID].drop_nulls().abs(), paid[_CURRENCY].drop_nulls()
        is_large = (sizes % 1 == 0).all() and sizes.median() >= 50 and not currency.str.contains(_WHOLE).any()  # type: ignore[operator]
        require(not is_large, f"{amount!r} has large whole numbers, which may be cents or gems")
        if counts := [name for name in self.own if re.search("(^|_)(quantity|qty)$", words(name))]:
            several = paid.select((self._number(counts[0]) > 1).any()).item() and "revenue" not in words(amount)
            require(not several, f"{amount!r} may be the price of one of the {counts[0]!r}")
        is_twin = pl.struct("player", "time", "event", *self.own).is_duplicated() & pl.col(_ID).is_null()
        is_timed = pl.col("time").dt.time().n_unique() > 1  # a bare date can have two real ones
        twins = paid.select(is_twin.any()).item() and self.rows.select(is_timed).collect().item()
        require(not twins, "some payments are in the log twice, and may have been sent again")
        return self._total(paid, amount)

    def _rows(self, rules: list[tuple[RevenueRule, Layout]]) -> pl.DataFrame:
        """Each event that a rule takes for a payment or a refund, once, by the first rule that finds its amount."""
        taken = pl.any_horizontal(self._takes(rule, layout) for rule, layout in rules)
        rows = without_repeats(self.rows.filter(taken).collect())
        parts = []
        for rule, layout in rules:
            has_amount = self._written(self._column(rule.amount, layout)).is_not_null()
            own = rows.filter(self._takes(rule, layout) & has_amount)
            parts.append(self._by_rule(own, rule, layout))
            rows = rows.join(own, on="row", how="anti")
        parts.append(self._by_rule(rows, *rules[0]))  # refunds that no rule has an amount for
        found = pl.concat(parts).sort("time", "row")
        # The lines of one order share its id, and differ in their product.
        products = [name for name in self.own if re.search("(^|_)(item|product|sku)(_|$)", words(name))]
        day = pl.when(pl.col("event").str.contains("(?i)renew")).then(pl.col("time").dt.date())  # each can reuse the id
        same: list[Any] = ["player", _ID, _REFUNDS, day.alias(" day")]
        is_first = pl.struct(*same, _PAID, *products).is_first_distinct()
        found = found.filter(
            (is_first & (pl.col("event") == pl.col("event").first().over(same))) | pl.col(_ID).is_null()
        )
        order = pl.col(_PAID).clip(lower_bound=0).sum().over("player", _ID)  # for a refund that names only that
        return found.with_columns(
            pl.col(_PAID).fill_null(pl.when(pl.col(_REFUNDS) & pl.col(_ID).is_not_null() & (order > 0)).then(-order))
        )

    def _takes(self, rule: RevenueRule, layout: Layout) -> pl.Expr:
        event, amount = pl.col("event"), self._written(self._column(rule.amount, layout))
        pays = event.str.contains(any_of(rule.events or ["*"])) & amount.is_not_null()
        takes = pays | event.str.contains(any_of(rule.refunds))
        for name, values in rule.exclude.items():
            if column := self._column(name, layout):
                spellings = [each for value in values for each in _TRUTHS.get(value.lower(), [value])]
                takes &= ~self._text(column).str.contains(any_of(spellings)).fill_null(False)
        return takes

    def _by_rule(self, rows: pl.DataFrame, rule: RevenueRule, layout: Layout) -> pl.DataFrame:
        column, quantity = (self._column(name, layout) for name in (rule.amount, rule.quantity))
        amount, refunds = self._number(column), pl.col("event").str.contains(any_of(rule.refunds))
        if rule.per_unit > 1 and not isinstance(self.told, dict):
            is_whole = rows.select((amount % 1 == 0).all()).item() or rule.currency  # converted amounts have fractions
            require(is_whole, f"{column!r} has fractions, where {layout.title} writes whole numbers")
        if layout.revenue and rule.currency and not re.fullmatch("[A-Z]{3}", rule.currency):
            is_named = rows.select((refunds | self._currency(rows, rule, layout).is_not_null()).all()).item()
            require(is_named, f"{column!r} has no currency, without which {layout.title} takes it for no money")
        amount = amount * (self._number(quantity).fill_null(1) if quantity else 1) / rule.per_unit
        columns = {_PAID: pl.when(refunds).then(-amount.abs()).otherwise(amount), _REFUNDS: refunds}
        columns |= {_CURRENCY: self._currency(rows, rule, layout), _ID: self._transaction(rows, rule, layout)}
        return rows.with_columns(pl.lit(column).alias(" amount"), *(cell.alias(name) for name, cell in columns.items()))

    def _currency(self, rows: pl.DataFrame, rule: RevenueRule, layout: Layout) -> pl.Expr:
        """As declared, or from a field of codes, or from the sign that an amount is written with."""
        if re.fullmatch("[A-Z]{3}", rule.currency):
            return pl.lit(rule.currency)
        amount = self._column(rule.amount, layout)
        named = [self._column(rule.currency, layout), *filter(_names_currency, self.names)]
        texts = [name for name in self.own if self.schema[name] == pl.String and rows[name].count()]
        texts = [name for name in texts if rows[name].drop_nulls().str.contains("^[A-Za-z]{3}$").all()]
        coded = [name for name in texts if rows[name].str.contains(f"(?i)^({_CODES})$").any()]
        codes = (self._text(name).str.to_uppercase() for name in (*named, *coded) if name)
        return pl.coalesce(*codes, as_text(pl.col(amount), self.schema[amount]).str.extract("([$€£¥])"))

    def _transaction(self, rows: pl.DataFrame, rule: RevenueRule, layout: Layout) -> pl.Expr:
        """An id that players share, as `purchase_id` can be, names a product."""
        declared = [self._column(rule.transaction, layout)] * bool(rule.transaction)
        named = (name for name in self.names if _TRANSACTION.search(words(name)))
        pairs = {name: rows.select("player", name).drop_nulls().unique() for name in named}
        usual = [name for name, seen in pairs.items() if seen[name].n_unique() >= 0.9 * seen.height]
        events = [pl.col(EVENT_ID)] * (EVENT_ID in self.schema)
        return pl.coalesce(*map(self._text, declared or usual), *events, pl.lit(None, pl.String))

    def _with_refunds(self, rule: RevenueRule, layout: Layout) -> RevenueRule:
        """And without failures and views, where the rule takes any event. A cancellation below 0 is a refund."""
        amount = self._number(self._column(rule.amount, layout))
        events = self.rows.group_by("event").agg(is_negative=amount.max() < 0).collect().rows()
        unpaid = {name: is_negative for name, is_negative in events if _UNPAID.search(words(name))}
        refunds = [name for name, _ in events if _REFUND.fullmatch(words(name)) or unpaid.get(name)]
        excluded = [*rule.exclude.get("event", ()), *(name for name in unpaid if not (rule.events or name in refunds))]
        return replace(rule, refunds=[*rule.refunds, *refunds], exclude=rule.exclude | {"event": excluded})

    def _check_flags(self, paid: pl.DataFrame, is_plain: bool) -> None:
        """Nothing declares what these fields mean, so they are not acted on."""
        paid = paid.filter(pl.col(_PAID) > 0)
        for name in (name for name in self.own if paid[name].count()):
            stem, cells = words(name), paid.select(self._text(name).drop_nulls().unique()).to_series()
            values = {*map(words, cells)} if len(cells) <= _MOST_STATES else {"many", "values"}
            is_state = is_plain and (_STATUS.search(stem) or _MEANS.search(stem))
            is_doubtful = (_FLAG.search(stem) and values - _OFF) or (is_state and (len(values) > 1 or values & _OFF))
            require(
                not (is_doubtful or any(map(_DOUBTFUL.search, values))),
                f"{name!r} may mark some payments as failed, refunded, tests or no money",
            )

    def _total(self, paid: pl.DataFrame, amount: str) -> pl.DataFrame:
        unknown = paid.filter(pl.col(_PAID).is_null())["event"].unique().sort()
        require(unknown.is_empty(), f"some {listing(unknown)} events have no amount that can be read")
        paid = paid.filter(pl.col(_PAID) != 0)
        require((paid[_PAID] > 0).any(), f"no payment has an amount in {amount!r}")
        found = paid.filter(~pl.col(_REFUNDS) | pl.col(_CURRENCY).is_not_null())[_CURRENCY].unique().sort()
        cause = f"the payments are in {listing(found.fill_null('no currency'), 5)}, which have no sum without rates"
        require(len(found) == 1, cause)
        is_real = self.told or found[0] is None or re.fullmatch(f"{_CODES}|[$€£¥]", found[0])
        require(is_real, f"{found[0]!r} may be a currency of the game")
        return paid

    def _events(self, amount: str, like: re.Pattern[str] | None = None) -> list[str]:
        found = self.rows.filter(self._number(amount) != 0).select(pl.col("event").unique().sort()).collect()
        return [name for name in found["event"] if not like or like.fullmatch(words(name))]

    def _column(self, name: str, layout: Layout) -> str:
        return next(iter(layout.columns_like(name, [*self.names, "event"])), "") if name else ""

    def _check_field(self, name: str) -> str:
        layout = self.joined.roles[0].layout
        if not (column := self._column(name, Layout()) or self._column(name, layout)):
            raise PaperkitError(f"The log has no field {name!r} for its revenue. The fields are {listing(self.names)}.")
        return column

    def _number(self, column: str) -> pl.Expr:
        spelling = next(field.spelling for field in self.fields if field.column == column)
        decimal = spelling.get("decimal") or self.joined.description.decimal or "."
        return as_number(pl.col(column), self.schema[column], decimal)

    def _written(self, column: str) -> pl.Expr:
        return as_id(pl.col(column), self.schema[column])

    def _text(self, column: str) -> pl.Expr:
        return normalised_text(pl.col(column), self.schema[column])


def _names_currency(name: str) -> bool:
    return bool(re.search("(^|_)(currency(_code|_type|_iso|_id|_name)?|ccy|curr?)$", words(name)))
