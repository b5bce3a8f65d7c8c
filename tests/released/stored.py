"""What a release stores, and the answers that it gets from those files.

`python -m tests.released.stored NAME`, at a release that has a new format, saves both in a new archive. An archive
never changes. The functions that give the answers follow the package's names as those change.
"""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import torch

import paperkit as pk
from paperkit import store
from paperkit.analysis.embeddings import embed_log
from paperkit.analysis.metrics import curves
from paperkit.cli import main
from paperkit.events.simulator import Simulation, simulated_log
from paperkit.papers.profiles import SMOKE
from paperkit.players import encoders
from paperkit.players.embedding import space
from paperkit.players.embedding.histories import HistoryTokenizer, prepare_histories
from paperkit.players.embedding.network import EncoderShape
from paperkit.players.embedding.pretraining import Pretraining
from paperkit.players.prediction import linear
from paperkit.players.prediction.learners import call_boosters
from paperkit.tokenizers.aggregates import event_counts, field_aggregates
from paperkit.tokenizers.arrays import TokenArrays
from paperkit.tokenizers.structured import StructuredTokenizer
from paperkit.tokenizers.text import TextTokenizer
from paperkit.training.boosting import TreeSearch
from paperkit.training.masked_lm import MaskedTokens
from paperkit.training.runs import Run, train
from paperkit.training.spec import RunSpec

HERE = Path(__file__).parent
RUNS = ["masked", "binary", "multiclass", "regression", "trees", "trees-on-fields", "trees-regression", "pretraining"]
PREDICTORS = ["observe", "classes", "number", "skewed", "text"]
MODELS = ["described", "text"]
DESCRIPTIONS = ["every-key", "drafted"]


def open_run(folder):
    return Run(folder, RunSpec.from_dict(store.read_json(folder / "run.json")["spec"]))


@torch.no_grad()
def run_answers(folder, events):
    """Its record, and what its weights and its tokenizer make of the events."""
    run, log = open_run(folder), pk.read_events(events)
    (rows,) = log.partitions()
    if isinstance(run.spec.objective, Pretraining):
        tokens = TokenArrays.of(HistoryTokenizer.load(folder).encode(rows))
        return encoders.StructuredEncoder.of(run).views(rows, tokens) | {
            "curve": pd.json_normalize(run.record["curve"])
        }
    found = {f"{split}-{name}": a for split in ("fit", "validation") for name, a in run.predictions(split).items()}
    if isinstance(run.spec.objective, MaskedTokens):
        ids = torch.tensor(TextTokenizer.load(folder).encode(rows)[1]["ids"][:30]).long()
        outputs = run.model()(ids, np.array([30]), np.arange(30))
        return found | {"outputs": outputs, "embed": embed_log(run, log), "curve": curves([run])}
    tokens = TokenArrays.of((tokenizer := StructuredTokenizer.load(folder)).encode(rows))
    if isinstance(run.spec.model, TreeSearch):
        summarise = field_aggregates if run.spec.model.fields else event_counts
        features = summarise(tokens, tokenizer, np.arange(len(tokens.lengths)))
        outputs = call_boosters("outputs", [(folder / "model.txt").read_text("utf-8")], features)[0]
        return found | {"outputs": outputs, "search": pd.DataFrame(run.record["search"])}
    network, most = run.model(), run.spec.model.positions - 1
    inputs = (torch.tensor(tokens[name][:most]) for name in ("categories", "numbers"))
    outputs = network(*inputs, np.array([most // 2, most - most // 2]))
    return found | {"outputs": outputs, "embed": embed_log(run, log), "curve": curves([run])}


def model_answers(folder, events):
    model, log = pk.load(folder), pk.read_events(events)
    return {
        "embed": model.embed(log),
        "segment": model.segment(log),
        "three": model.segment(log, 3),
        "segments": model.describe_segments(),
        "views": model.describe_views(),
    }


def predictor_answers(folder, events):
    predictor, log = pk.load(folder), pk.read_events(events)
    about = {name: [str(getattr(predictor, name))] for name in ("kept", "rule", "refitted", "notes", "fidelity")}
    return {name: getattr(predictor, name) for name in ("candidates", "lift", "drivers")} | {
        "about": pd.DataFrame(about),
        "explain": predictor.explain(log),
        "every": predictor.predict_candidates(log, as_of="2024-01-27"),
    }


def description_answers(path, events):
    rows = pk.read_events(path).scan().drop("row").collect()
    return {"events": rows.with_columns(pl.col(pl.List(pl.String)).list.join("|")).to_pandas()}


ANSWERS = {
    **{f"runs/{name}": run_answers for name in RUNS},
    **{f"models/{name}": model_answers for name in MODELS},
    **{f"predictors/{name}": predictor_answers for name in PREDICTORS},
    **{f"descriptions/{name}.toml": description_answers for name in DESCRIPTIONS},
}


def answers(folder, name):
    found = ANSWERS[name](folder / name, folder / "events.parquet")
    return {
        kind: pd.DataFrame(a if isinstance(a, pd.DataFrame) else np.asarray(a)).rename(columns=str)
        for kind, a in found.items()
    }


def _save_runs(log, folder):
    text, recipe = SMOKE.player2vec, SMOKE.structformer
    sessions = recipe.prepare(log)

    def spec(model, task):
        return recipe.spec(sessions, recipe.objective(sessions, task), model, seed=0)

    specs = [
        text.spec(text.prepare(log), "player2vec-medium", seed=0),
        spec("Structformer-Small", "binary"),
        spec("MLP-Small", "multiclass"),
        spec("Structformer-Tiny", "regression"),
        spec("LightGBM", "multiclass"),
        replace(spec("LightGBM", "binary"), model=TreeSearch(trials=2, fields=True)),
        spec("LightGBM", "regression"),
        encoders.pretraining_spec(prepare_histories(log, 0.15), Pretraining(masked=0.5), 0, 0.005),
    ]
    for name, each in zip(RUNS, specs, strict=True):
        shutil.copytree(train(each).folder, folder / name)


def _save_models(events, folder):
    log = pk.read_events(events)
    (described := folder / "game.toml").write_text(_DESCRIBED)
    events.write_parquet(folder / "game.parquet")
    pk.PlayerModel(minutes=0.005, segments=4).fit(pk.read_events(described)).save(folder / "models/described")
    for path in folder.glob("game.*"):
        path.unlink()
    model, text = (pk.PlayerModel(minutes=0.005, encoder=name).fit(log) for name in ("structured", "text"))
    text.save(folder / "models/text")
    level = events.group_by("player").agg(pl.col("level").mean().fill_null(0)).to_pandas().set_index("player")["level"]
    noisy = level.sort_index().rank(pct=True) + np.random.default_rng(0).normal(0, 0.3, len(level))
    predictors = [
        model.fit_predictor(log, pk.churn_labels(log, observe="5d", horizon="7d")),
        model.fit_predictor(log, pd.qcut(noisy, 3, ["low", "middle", "high"]).astype(str)),
        model.fit_predictor(log, noisy),
        model.fit_predictor(log, np.exp(4 * noisy)),
        text.fit_predictor(log, pk.churn_labels(log, horizon="7d", active="14d")),
    ]
    for name, predictor in zip(PREDICTORS, predictors, strict=True):
        predictor.save(folder / "predictors" / name)


def _save_descriptions(folder):
    (folder / "export").mkdir(parents=True)
    (folder / "export/events.csv").write_text(_EXPORT, "cp1252")
    (folder / "export/debug.csv").write_text(_EXPORT.replace("u1", "tester"), "cp1252")
    (folder / "every-key.toml").write_text(_EVERY_KEY, "utf-8")
    assert main(["inspect", str(folder / "every-key.toml"), "--toml", str(folder / "drafted.toml")]) == 0
    # Added afterwards, since a draft names this table by its absolute path.
    (folder / "players.csv").write_text("player,country\nu1,DE\ng7,FR\n")
    (folder / "every-key.toml").write_text('attributes = "players.csv"\n' + _EVERY_KEY, "utf-8")


_DESCRIBED = """\
path = "game.parquet"
timezone = "Europe/Berlin"
fields = ["level", "end_reason"]
[kinds]
level = "category"
[dictionary.event]
game_end = "round over"
"""
_EXPORT = """\
uid;guest;day;hour;what;message;level;item;gold;tags;sent;chat;os
u1;;01/02/2024;10.00;game_end;m1;3;101;1.234;a|b;2024-02-01 10:00:02;hello;x
u1;;01/02/2024;10.00;game_end;m1;3;101;1.234;a|b;2024-02-01 10:00:02;hello;x
u1;;01/02/2024;10.20;purchase;m2;4;102;2,5;b;2024-02-01 10:20:09;bye;x
u1;;01/02/2024;10.55;ping;m3;4;;;;2024-02-01 10:55:01;;x
u1;;01/02/2024;11.30;game_end;m4;5;épée;7;a;2024-02-01 11:30:00;;y
a broken line
;g7;03/04/2024;23.45;purchase;m5;1;101;0,5;c;2024-04-03 23:45:30;hi;y
"""
_EVERY_KEY = """\
format = 1
path = "export"
layout = "none"
player = ["uid", "guest"]
date = "day"
time = "hour"
event = "what"
event_id = "message"
time_format = "%d/%m/%Y %H.%M"
timezone = "Europe/Berlin"
day_first = true
decimal = ","
encoding = "cp1252"
session_gap = "30m"
skip_broken = true
skip_files = ["debug*"]
skip_fields = ["os"]
local_epochs = false
merge_ids = false
complete = true
passive_events = ["purchase"]
play_events = ["game_end"]
events = ["game_end", "purchase"]
fields = ["level", "item", "gold", "tags", "sent", "chat"]

[kinds]
level = "category"
gold = "number"
tags = "list"
sent = "clock"
chat = "ignore"

[dictionary.item]
101 = "hammer"

[dictionary.event]
purchase = "shop"
"""


def save(name):
    """Narrow models keep the archive small. Their shapes are stored, so they open as any others do."""
    assert not (HERE / f"{name}.tar.xz").exists()
    narrow = {"category_width": 4, "width": 8, "pooled": 8, "contrasted": 8, "state": 4}
    with TemporaryDirectory() as scratch:
        os.environ["PAPERKIT_HOME"], folder = f"{scratch}/store", Path(scratch, "saved")
        played = simulated_log(Simulation(players=150, days=30, sessions=5, activities=6))
        events = played.scan().select("player", "time", "event", "level", "end_reason").collect()
        events = events.filter(pl.col("event").str.contains("^game_|start$"))
        _save_descriptions(folder / "descriptions")
        with (
            patch.dict(EncoderShape.__init__.__kwdefaults__, narrow),
            patch.dict(space._MATCHED, encoder=(4, 1e-3), habits=(6, 0.05), topics=(4, 0.02)),
            patch.object(linear, "_LANDMARKS", 10),
            patch.object(encoders, "_TEXT_SHAPE", SMOKE.player2vec.sizes["player2vec-medium"]),
        ):
            _save_runs(pk.read_events(events), folder / "runs")
            _save_models(events, folder)
        scored = played.players["player"][:20].to_list()
        events.filter(pl.col("player").is_in(scored)).write_parquet(folder / "events.parquet")
        for each in ANSWERS:
            (folder / "answers" / each).mkdir(parents=True)
            for kind, table in answers(folder, each).items():
                table.to_parquet(folder / "answers" / each / f"{kind}.parquet", compression=None)
        shutil.make_archive(str(HERE / name), "xztar", folder)


if __name__ == "__main__":
    save(sys.argv[1])
