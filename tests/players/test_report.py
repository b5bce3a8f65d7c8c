"""Notebook 21's page, as a product manager reads it."""

import html
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

from paperkit.report.tables import percent


def read(names):
    """The report's folder, its first screen by heading, and its text before the appendix."""
    page = (names["out"] / "report.html").read_text()
    first = dict(re.findall(r'<dt><a href="[^"]*">(.*?)</a></dt><dd>(.*?)</dd>', html.unescape(page)))
    assert all((names["out"] / name).exists() for name in re.findall(r"<li><code>(.*?)</code>", page))
    return names["out"], first, re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page.partition("Appendix")[0])


def test_shares_are_whole_unless_that_would_pass_for_none_or_all():
    assert [*map(percent, (0, 0.004, 0.126, 0.996, 1))] == ["0%", "0.4%", "13%", "99.6%", "100%"]


def test_the_report_ends_in_a_decision_with_money_and_groups(run_notebook, days, tmp_path):
    number = pl.col("player").str.slice(1).cast(int)
    events = days().with_columns(price=pl.when(pl.col("event") != "lose").then(1 + number % 5))
    events = events.with_columns(pl.col("event").replace({"win": "offer_view"}))  # which shows a price too
    events.write_csv(tmp_path / "log.csv")
    country = (
        pl.when(number < 10).then(pl.lit("tiny")).when(number % 2 == 0).then(pl.lit("<b>DE")).otherwise(pl.lit("NA"))
    )
    events.select("player").unique().with_columns(country=country).write_csv(tmp_path / "who.csv")
    settings = {"attributes": str(tmp_path / "who.csv")}
    names = run_notebook("21_your_players", tmp_path / "log.csv", settings=settings, spend="price")
    folder, first, body = read(names)
    assert list(first) == ["Who plays", "Who will leave, and when", "Why", "How far to trust it", "What to do next"]
    assert "in the 7 days from Thu 4 Apr 2024 to Thu 11 Apr 2024" in first["Who will leave, and when"]
    assert "(not seen in the 14 days before the cutoff)" in body
    assert not re.search("AUROC|encoder|<b>DE", body) and "&lt;b&gt;DE" in body

    risk = pd.read_csv(folder / "churn.csv", index_col="player")
    chosen = np.arange(len(risk)) < np.ceil(len(risk) / 5)
    assert risk["prediction"].is_monotonic_decreasing and risk["action"][chosen].notna().all()
    assert risk["action"][~chosen].isna().all()  # so contacts and controls have the same risk
    assert f"the {(risk['action'] == 'control').sum()} marked “control”" in first["What to do next"]
    bought = events.filter(event="buy")
    recent = bought.filter(pl.col("time") > events["time"].max() - pd.Timedelta(days=28)).to_pandas()
    expected = risk["prediction"] * recent.groupby("player")["price"].sum().reindex(risk.index, fill_value=0)
    np.testing.assert_allclose(risk["value_at_risk"], expected, atol=1e-5)
    assert risk["value_rank"].idxmin() == expected.idxmax()
    assert pd.read_csv(folder.parent / "players_revenue.csv")["revenue"].sum() == bought["price"].sum()

    groups = pd.read_csv(folder.parent / "players_groups.csv", keep_default_na=False)
    assert sorted(zip(groups["group"], groups["players"], strict=True)) == [("<b>DE", 145), ("NA", 145)]
    assert (groups["back on day 1_low"] < 0.6).all() and (groups["back on day 1_high"] > 0.5).all()
    assert "country" not in names["model"]._fitted.schema.kinds


@pytest.mark.slow
def test_a_report_at_chance_with_nobody_left_says_so(run_notebook, reference_data):
    _, first, body = read(run_notebook("21_your_players", reference_data / "cases/report_zero_of_zero.csv.gz"))
    assert first["Who will leave, and when"].startswith("Nobody is left to score")
    assert "no better than chance" in first["How far to trust it"] and "Why" not in first
    assert not re.search("0 of 0|better than (one rule|ranking)", body)
