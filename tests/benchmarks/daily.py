"""`make bench ONLY=daily`: one more day against the first scoring, on 90 daily CSV files. See docs/player-model.md."""

import tempfile
from pathlib import Path

import pandas as pd
import polars as pl

from paperkit.events.simulator import Simulation, simulate
from tests.benchmarks.commands import paperkit
from tests.benchmarks.saving import save

DAYS = 90
GAMES = {  # and the days over which players arrive
    "Players arrive, and stay for 20 days": (Simulation(players=16_000, days=20, sessions=6, activities=12), DAYS),
    "Every player stays for all 90 days": (Simulation(players=4000, days=DAYS + 1, sessions=18, activities=12), 1),
}


def daily(folder):
    rows = []
    for name, (game, arrivals) in GAMES.items():
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            days, (log, model, churn) = _days(game, arrivals, work), (work / each for each in ("log", "model", "churn"))
            _write(days[:30], log)
            paperkit(work / "learning", "fit", log, "--out", model, "--minutes", 0.1)
            paperkit(
                work / "learning", "predict", model, log, "--churn", "7d", "--save", churn, "--out", work / "0.csv"
            )
            command = ("daily", churn, log, "--segments-from", model, "--out", work / "daily.parquet")
            _write(days[30:DAYS], log)
            first = paperkit(work / "home", *command)
            _write(days[DAYS:], log)
            added = paperkit(work / "home", *command)
            afresh = paperkit(work / "afresh", "predict", churn, log, "--out", work / "afresh.parquet")
            ours, plain = (
                pd.read_parquet(work / f"{each}.parquet").set_index("player") for each in ("daily", "afresh")
            )
            assert ours.index.equals(plain.index) and ours["status"].equals(plain["status"])
            difference = (ours["prediction"] - plain["prediction"]).abs().max(skipna=False)
        row = {"game": name, "events": sum(map(len, days)), "players": len(ours)}
        row |= {"active": (ours["status"] == "active").sum(), "first_s": first["seconds"], "day_s": added["seconds"]}
        row |= {"ratio": added["seconds"] / first["seconds"], "predict_s": afresh["seconds"], "difference": difference}
        rows.append(row)
        print(row, flush=True)
    results = pd.DataFrame(rows)
    titles = {"first_s": "First scoring", "day_s": "One more day", "predict_s": "A plain predict"}
    table = results.assign(**{name: results[name].map("{:.0f} s".format) for name in titles}).rename(columns=titles)
    table["Largest difference"] = table.pop("difference").map("{:.0e}".format)
    print(save("daily", results, table, folder))


def _days(game, arrivals, work):
    simulate(game, work / "simulation")
    events = pl.read_parquet(work / "simulation/events").drop("device", "app", "runtime", "^client_.*$")
    time = pl.col("server_time") + pl.col("player_id") % arrivals * 86_400_000
    events = events.drop_nulls("server_time").with_columns(pl.from_epoch(time, "ms")).sort("server_time")
    days = events.with_columns(day=pl.col("server_time").dt.date()).partition_by("day", include_key=False)
    return days[: DAYS + 1]


def _write(days, log):
    log.mkdir(exist_ok=True)
    for day in days:
        day.write_csv(log / f"{day['server_time'][0]:%F}.csv")
