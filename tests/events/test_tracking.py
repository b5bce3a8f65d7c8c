"""A log whose tracking has broken ends on its last sound day, and a healthy one says nothing."""

from datetime import date, timedelta

import polars as pl
import pytest

import paperkit as pk

PLAYER, TIME = pl.col("player"), pl.col("time")
NUMBER, IS_LATE = PLAYER.str.slice(1).cast(int), TIME.dt.date() > date(2024, 3, 28)
FAULTS = {
    "have no player": lambda rows: rows.with_columns(pl.when(~IS_LATE | (NUMBER % 4 > 0)).then(PLAYER)),
    "players are not seen. ": lambda rows: rows.filter(~IS_LATE | (NUMBER % 5 < 2)),
    "as when ids change": lambda rows: rows.with_columns(
        player=pl.when(IS_LATE).then(PLAYER.hash().cast(pl.String)).otherwise(PLAYER)
    ),
    "the platform 'ios' has gone silent": lambda rows: rows.with_columns(
        platform=pl.when(NUMBER % 5 == 0).then(pl.lit("ios")).otherwise(pl.lit("android"))
    ).filter(~IS_LATE | (NUMBER % 5 > 0)),
    "rows have no time": lambda rows: rows.with_columns(pl.when(~IS_LATE).then(TIME)),
}


@pytest.mark.parametrize("last", [29, 34])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named_and_labels_stop_before_it(days, cause, last, caplog):
    log = pk.read_events(rows := FAULTS[cause](days(range(last + 1))))
    assert "broken after 2024-03-28" in caplog.text and cause in caplog.text
    assert log.end().date() == date(2024, 3, 28) and log.end().hour > 20
    sound = pk.read_events(days().filter(log.end().replace(tzinfo=None) >= TIME))
    assert pk.churn_labels(log).equals(pk.churn_labels(sound))
    assert pk.read_events(rows, complete=True).coverage.fault is None


@pytest.mark.parametrize("cause", list(FAULTS)[:4])
def test_a_fault_that_is_over_is_an_outage_unless_it_has_split_histories(days, cause):
    broken = FAULTS[cause](days(range(32)))
    coverage = pk.read_events(pl.concat([broken, days(range(32, 35))], how="diagonal")).coverage
    if "ids change" in cause:
        assert "broken after 2024-03-28" in coverage.fault
    else:
        assert coverage.fault is None
        assert [(start.date(), stop.date()) for start, stop in coverage.outages] == [
            (date(2024, 3, 29), date(2024, 4, 2))
        ]


@pytest.mark.parametrize("name", ["{:%Y-%m-%d}.csv", "export {:%d.%m.%Y}.csv", "dt={0:%F}/part-0-{0:%j}af9c.csv"])
@pytest.mark.parametrize("content", ["", "player,time,event\n", "<html>502 Bad Gateway</html>", "no times"])
def test_the_newest_files_must_have_events(read, days, name, content):
    files = {name.format(date(2024, 3, 1) + timedelta(day)): days([day]).write_csv() for day in range(28, 34)}
    last = days([34]).with_columns(time=None).write_csv() if content == "no times" else content
    log = read(files | {(newest := name.format(date(2024, 4, 4))): last})
    assert "broken after 2024-04-03" in log.coverage.fault and newest in log.coverage.fault
    assert log.summary()["events"] == days(range(28, 34)).height  # no row borrows an earlier day's time


def test_one_series_of_two_can_die(read, days):
    files = {
        f"{kind}_{day}.csv": days([day]).filter(n == NUMBER % 2).write_csv()
        for n, kind in enumerate(("pc", "app"))
        for day in range(30, 35)
    }
    assert "'pc_34.csv'" in read(files | {"pc_34.csv": ""}).coverage.fault


def test_an_empty_shard_or_a_table_of_players_is_no_fault(read, days):
    shards = {f"part-{n}.csv": days().filter(n == NUMBER % 3).write_csv() for n in range(4)}
    assert read(shards | {"players.csv": "player,country\np001,DE\n"}).coverage.fault is None


def test_a_healthy_game_is_quiet_at_any_hour_at_weekends_and_after_a_campaign(days):
    visitors = pl.concat(days([25]).with_columns(player=f"v{n}" + PLAYER) for n in range(8))
    school = days().filter((TIME.dt.weekday() < 6) | (NUMBER % 3 == 0))
    for rows in (pl.concat([days(), visitors]), school):
        for hours in range(24 * 12, 24 * 35, 53):
            assert pk.read_events(rows.filter(TIME.min() + timedelta(hours=hours) > TIME)).coverage.fault is None


@pytest.mark.parametrize(
    "name", ["logs/herocoli.csv.gz", "logs/dodge_the_mud.csv", "cases/month.csv.gz", "exports/same_excel.xlsx"]
)
def test_real_logs_are_quiet_wherever_they_are_cut(reference_data, name):
    log = pk.read_events(reference_data / name)
    rows = log.scan().select("player", "time").collect()
    assert log.coverage.fault is None
    for share in (0.3, 0.5, 0.7, 0.9):
        assert pk.read_events(rows.filter(TIME.quantile(share) >= TIME)).coverage.fault is None
