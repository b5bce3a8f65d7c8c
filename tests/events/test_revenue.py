"""Revenue is right or absent."""

import csv
import json

import pytest

import paperkit as pk
from paperkit.cli import main
from tests.readers.saving import delimited, json_lines

START = 1709287201


def table(*payments):
    """Each payment is by a player of its own, unless it names one."""
    rows = [{"event": "play"}, *({"event": "purchase"} | payment for payment in payments)]
    return delimited([{"player": f"p{n}", "time": START + 61 * n} | row for n, row in enumerate(rows)])


def total(log):
    return log.report["revenue"] and log.report["revenue"]["total"]


@pytest.mark.parametrize(
    ("payments", "expected"),
    [
        ([{"revenue": 2.99}, {"revenue": 2.99}], 5.98),
        ([{"price_usd": 1.99, "price": 300, "currency": "JPY"}, {"event": "upgrade", "gem_spend": 50}], 1.99),
        ([{"price": 800, "currency": "JPY"}, {"price": 120, "currency": "jpy"}], 920),
        ([{"revenue": 5.5}, {"event": "refund", "revenue": 2}, {"event": "Chargeback", "revenue": -1}], 2.5),
        ([{"revenue": 4}, {"event": "purchase_failed", "revenue": 4}, {"event": "offerViewed", "revenue": 9}], 4),
        ([{"player": "a", "revenue": 3, "order_id": order} for order in "xxy"], 6),
        ([{"player": "a", "revenue": 3, "order_id": "x", "sku": sku} for sku in "ab"], 6),
        ([{"player": player, "revenue": 3, "purchase_id": "pack"} for player in "aabc"], 12),
        ([{"revenue": 3, "is_sandbox": "false", "ab_group": "test", "status": "ok"}], 3),
        ([{"revenue": 1.99}, {"player": "Total", "time": None, "revenue": 1.99}], 1.99),
        ([{"revenue": 1.99}, {"revenue": "about 2"}], None),
        ([{"revenue": 3, "source": "level_failed"}, {"event": "purchase_cancelled", "revenue": -1}], 2),
        ([{"player": "a", "event": name, "revenue": 3, "store_transaction_id": "x"} for name in ("iap", "buy")], 3),
        (
            [
                {
                    "player": "a",
                    "event": "subscription_renewed",
                    "time": START + 10**6 * n,
                    "revenue": 3,
                    "order_id": "x",
                }
                for n in (1, 2)
            ],
            6,
        ),
        ([{"revenue": 1.99, "iso": "usd"}, {"revenue": 900.5, "iso": "ngn"}], None),
        ([{"revenue": 1.99, "pay_with": "cash"}, {"revenue": 5, "pay_with": "gems"}], None),
        ([{"revenue": 1.99, "environment": "live"}, {"revenue": 1.99, "environment": "test"}], None),
        ([{"price": 1.99}], None),  # or gems
        ([{"price": 50, "currency": "GEM"}], None),
        ([{"revenue": 199}, {"revenue": 499}], None),
        ([{"revenue": 1.99, "ccy": "USD"}, {"revenue": 800, "ccy": "JPY"}], None),
        ([{"revenue": 1.99, "paid in": "USD"}, {"revenue": 1.99, "paid in": "EUR"}], None),
        ([{"revenue": "$1.99"}, {"revenue": "¥800"}], None),
        ([{"revenue": 1.99}, {"event": "purchase_intent", "revenue": 1.99}], None),
        ([{"revenue": 1.99}, {"event": "refund"}], None),
        ([{"revenue": 1.99, "isTestUser": 1}, {"revenue": 1.99, "isTestUser": 0}], None),
        ([{"revenue": 1.99, "outcome": "declined"}, {"revenue": 1.99, "outcome": "paid"}], None),
        ([{"revenue": 1.99, "status": 1}, {"revenue": 1.99, "status": 2}], None),
        ([{"price_usd": 1.99, "quantity": 3}], None),
        ([{"player": "a", "time": START + 5, "revenue": 1.99}] * 2, None),
        ([{"revenue_usd": 1.99, "price_usd": 2.99}], None),
    ],
)
def test_a_plain_table_has_revenue_only_beyond_doubt(read, payments, expected):
    log = read(table(*payments))
    assert total(log) == expected
    if expected is None:
        assert "set revenue = " in log.report["revenue_note"]
        with pytest.raises(pk.PaperkitError, match="There is no revenue"):
            log.payments()
    else:
        assert log.payments()["amount"].sum() == pytest.approx(expected)


def test_a_named_field_counts_on_payments_in_one_currency(read):
    assert total(read(table({"price": 1.5}, {"event": "offer_view", "price": 9}), revenue="price")) == 1.5
    assert total(read(table({"event": "got_pack", "cost": 1.5}), revenue="cost")) == 1.5
    mixed = table({"price": 1.5, "currency": "USD"}, {"price": 800, "currency": "JPY"})
    assert total(read(mixed, revenue="price")) is total(read(mixed, revenue={"amount": "price"})) is None
    assert total(read(table({"revenue": 1.5}), revenue="none")) is None
    assert total(read(table({"revenue": 1.5}), skip_fields=["revenue"])) is None
    assert total(read(mixed, revenue="price", skip_fields=["currency"])) is None
    with pytest.raises(pk.PaperkitError, match="no field 'prize'"):
        read(mixed, revenue="prize")
    for wrong in ({"field": "price"}, {"amount": "price", "per_unit": 0}, {"amount": "price", "events": "buy"}):
        with pytest.raises(pk.PaperkitError, match="'revenue' must be"):
            read(mixed, revenue=wrong)


def test_a_description_declares_the_rest_and_survives_a_draft(save, capsys):
    paid = {"event": "got", "cents": 199, "n": 2, "qa": "no"}
    rows = [paid | {"player": "a", "tx": "x"}] * 2 + [paid | {"qa": "yes"}, paid | {"event": "undo", "n": 1}]
    declared = (
        'path = "log.csv"\nevents = ["play"]\n[revenue]\namount = "cents"\nper_unit = 100\nquantity = "n"\n'
        'currency = "EUR"\nevents = ["got"]\nrefunds = ["undo"]\ntransaction = "tx"\nexclude.qa = ["yes"]'
    )
    folder = save({"log.csv": table(*rows), "game.toml": declared})
    assert main(["inspect", str(folder / "game.toml"), "--toml", str(folder / "draft.toml")]) == 0
    assert "1.99 EUR from 1 payer: cents in 'got' events, less 1 refunded" in capsys.readouterr().out
    assert main(["inspect", str(folder / "draft.toml"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["revenue"] == {"total": 1.99, "currency": "EUR", "payers": 1}


def ga4(n, name, usd=None, **parameters):
    params = [{"key": key, "value": {"string_value": str(value)}} for key, value in parameters.items()]
    keys = {"user_pseudo_id": "a", "event_timestamp": (START + n) * 10**6, "event_name": name}
    return keys | {"event_params": params, "event_value_in_usd": usd}


def segment(n, name, message=None, **properties):
    keys = {"anonymousId": "a", "messageId": message or f"m{n}", "timestamp": START + n}
    return keys | {"event": name, "properties": properties}


def amplitude(n, name, **properties):
    return {"user_id": "a", "event_time": START + n, "event_type": name, "event_properties": properties}


def unity(n, state, place="production"):
    keys = {"USER_ID": "a", "EVENT_TIMESTAMP": START + n, "EVENT_NAME": "transaction", "ENVIRONMENT_NAME": place}
    return keys | {"EVENT_JSON": {"convertedProductAmount": 250, "revenueValidated": state}}


def appsflyer(n, is_primary):
    keys = {"AppsFlyer ID": "a", "Event Time": START + n, "Event Name": "af_purchase"}
    return keys | {"Is Primary Attribution": is_primary, "Event Revenue": 300, "Event Revenue USD": 2}


def playfab(n, name, **fields):
    return {"EntityId": "a", "EventName": name, "Timestamp": START + n, "TitleId": "t", **fields}


def gameanalytics(n, category, **data):
    return {"data": {"user_id": "a", "client_ts": START + n, "category": category, "event_id": "pack:offer", **data}}


YEN = {"price": 800_000_000, "currency": "JPY"}
VENDORS = {
    "converted": (
        [ga4(0, "in_app_purchase", 5.25, **YEN), ga4(1, "app_store_refund", 1), ga4(2, "add_to_cart", 9)],
        4.25,
    ),
    "micros": ([ga4(0, "in_app_purchase", quantity=2, **YEN), ga4(1, "in_app_purchase", sandbox=1, **YEN)], 1600),
    "partly converted": ([ga4(0, "in_app_purchase", 5.25, **YEN), ga4(1, "in_app_purchase", **YEN)], None),
    "converted by hand": ([ga4(0, "in_app_purchase", 1.99, price=1.99)], 1.99),
    "no currency": ([ga4(0, "purchase", value=250)], None),
    "checkout": ([amplitude(0, name, **{"$revenue": 3}) for name in ("Checkout Started", "subscription_start")], 3),
    "not micros": ([ga4(0, "in_app_purchase", price=1.99)], None),
    "resent": ([segment(n, "Order Completed", "m", revenue=3) for n in range(2)], 3),
    "refunded whole": (
        [
            *(segment(n, "order_completed", revenue=3 + n, order_id=n) for n in range(2)),
            segment(5, "order_refunded", order_id=0),
        ],
        4,
    ),
    "refunded in part": ([segment(0, "Order Completed", revenue=3), segment(1, "Order Refunded", total=1)], 2),
    "checked again": ([amplitude(0, name, **{"$revenue": 3, "$price": 1}) for name in ("buy", "verified_revenue")], 3),
    "own flag": ([amplitude(n, "buy", **{"$revenue": 3, "sandbox": bool(n)}) for n in range(2)], None),
    "receipts": ([unity(0, 0), unity(1, 1), unity(2, 2), unity(3, 1, "development")], 5),
    "retargeted": ([appsflyer(0, "true"), appsflyer(0, "false"), appsflyer(9, "false")], 4),
    "gems": ([playfab(0, "player_realmoney_purchase", OrderTotal=150), playfab(1, "purchased", UnitPrice=9)], 1.5),
    "cents": ([gameanalytics(0, "business", amount=150, currency="EUR"), gameanalytics(1, "resource", amount=7)], 1.5),
}


@pytest.mark.parametrize("name", VENDORS)
def test_a_tools_export_is_read_as_its_layout_declares(read, name):
    records, expected = VENDORS[name]
    assert total(read(json_lines(records))) == expected


def test_files_that_overlap_pay_once_and_a_view_has_its_own_payments(read):
    text = table({"revenue": 1.5}, {"revenue": 2.5})
    log = read({"1.csv": text, "2.csv": text})
    assert total(log) == 4
    assert log.before(str(START + 100)).payments()["amount"].to_list() == [1.5]
    assert log.select(["p2"]).payments()["amount"].to_list() == [2.5]


def test_the_reference_cases(reference_data):
    with (reference_data / "cases/money/expected.csv").open() as file:
        cases = list(csv.DictReader(file))
    assert len(cases) > 15
    for case in cases:
        log = pk.read_events(reference_data / "cases/money" / case["file"])
        right = {float(case["revenue"]) if case["revenue"] else None, *[None] * (case["may_decline"] == "yes")}
        assert total(log) in right, case["file"]
        if any(field.name == "price" for field in log.fields):
            assert total(log.with_settings({"revenue": "price"})) == next(iter(right - {None}), None), case["file"]
