"""`make bench ONLY=scale`: from Parquet to an embedding for every player, at three sizes. See docs/performance.md."""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import polars as pl

import paperkit as pk
from paperkit.errors import counted
from paperkit.events.simulator.writing import simulated_description
from paperkit.papers import structformer
from paperkit.papers.profiles import LAPTOP
from paperkit.tokenizers.aggregates import field_aggregates
from paperkit.training.runs import train
from tests.benchmarks.commands import measured
from tests.benchmarks.saving import save

SIZES = (10_000, 100_000, 1_000_000)
ODD = {"bot": 10_000, "values": 30_000}  # players beside the oddity
SCALES = {"scale": SIZES, "odd-logs": ODD, **{f"players-{size}": [size] for size in SIZES}}
STEPS, MILLION = 200, 1_000_000


def scale(folder, logs):
    """A log's rows replace its earlier ones, and leave the others."""
    path = folder / "scale.csv"
    for name in map(str, logs):
        with tempfile.TemporaryDirectory() as scratch:
            rows = pd.DataFrame(_stages(name, Path(scratch)))
        earlier = pd.read_csv(path, dtype={"log": str}).query("log != @name") if path.exists() else None
        rows = pd.concat([earlier, rows])
        print(save("scale", rows, _table(rows), folder))


def _table(rows):
    def spelt(stages):
        costs = {row.stage: f"{row.seconds:,.0f} s, {row.gb:.1f} GB" for row in stages.itertuples()}
        whole = {"Together": counted(round(stages["seconds"].sum() / 60), "minute")}
        peaks = {"Peak": "gb", "Without mapped files": "private_gb"}
        whole |= {title: f"{stages[column].max():.1f} GB" for title, column in peaks.items()}
        return {"events": stages["events"].iloc[0], **costs, **whole}

    names = {str(size): f"{size:,} players" for size in SIZES}
    return pd.DataFrame(
        {"log": names.get(log, log), **spelt(stages)} for log, stages in rows.groupby("log", sort=False)
    )


def _stages(name, work):
    home, log, model, vectors = work / "store", _simulated(name, work), work / "model", work / "vectors.parquet"
    commands = {
        **{stage: (__name__, stage, log) for stage in ("read", "text", "structured")},
        "fit": ("paperkit", "fit", log, "--out", model, "--minutes", 0.25),
        "embed": ("paperkit", "embed", model, log, "--out", vectors),
    }
    rows = []
    for stage, command in commands.items():
        rows.append({"stage": stage, **measured(home, *command)})
        print(name, "{stage}: {seconds:.0f} s, {gb:.2f} GB, {private_gb:.2f} private".format(**rows[-1]), flush=True)
        shutil.rmtree(home / "cache/tokens", ignore_errors=True)  # to spare the disk
    players = pl.read_parquet(next(home.glob("cache/logs/*/players.parquet")))
    embedded = pl.read_parquet(vectors, columns=["player"])["player"]
    expected = players["player"].cast(embedded.dtype).sort()  # the store's ids are text
    assert embedded.equals(expected), "every player has one embedding, in order"
    sizes = {"players": players.height, "sessions": players["sessions"].sum(), "events": players["events"].sum()}
    return [{"log": name, **sizes, **row} for row in rows]


def _simulated(name, folder):
    """The population of Structformer's `paper` profile, which the store keeps. An odd log is a changed copy."""
    plain = simulated_description(replace(structformer.PAPER.population, players=ODD.get(name) or int(name)))
    if name not in ODD:
        return plain
    rows = pl.read_parquet(plain.with_name("events"))
    if name == "bot":
        bot = pl.lit(rows["player_id"].max() + 1, rows["player_id"].dtype)
        rows = pl.concat([rows, rows.head(MILLION).with_columns(player_id=bot)])
    else:
        rows = rows.with_columns(item_id=pl.int_range(pl.len()) % MILLION)
    rows.write_parquet(folder / "events/all.parquet", mkdir=True)
    return shutil.copy(plain, folder)


def read(source):
    pk.read_events(source)


def text(source):
    recipe = _shortened(LAPTOP.player2vec)
    train(recipe.spec(recipe.prepare(pk.read_events(source)), "player2vec-small", 0))


def structured(source):
    recipe = _shortened(LAPTOP.structformer)
    sessions = recipe.prepare(pk.read_events(source))
    train(recipe.spec(sessions, recipe.objective(sessions, "binary"), "Structformer-Small", 0))
    field_aggregates(sessions.tokens, sessions.tokenizer, sessions.tokens.in_split("fit"))


def _shortened(recipe):
    return replace(recipe, optimisation=replace(recipe.optimisation, most_steps=STEPS), values_per_field=5000)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
