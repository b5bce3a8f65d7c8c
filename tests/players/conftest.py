from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

import paperkit as pk

START = datetime(2024, 3, 1, tzinfo=UTC)
STYLES = {"builder": [0.8, 0.1, 0.1], "fighter": [0.1, 0.8, 0.1], "trader": [0.1, 0.1, 0.8]}


@pytest.fixture(scope="session")
def game():
    """150 players of three styles, each with a skill of their own. Those with a low skill leave after three days."""
    rng, rows, truth = np.random.default_rng(0), [], {}
    for number in range(150):
        player, style, skill = f"{number:03}", list(STYLES)[number % 3], rng.uniform(0, 100)
        truth[player] = {"style": style, "skill": skill, "leaves": int(skill + rng.normal(0, 10) < 50)}
        joined = START + timedelta(days=rng.uniform(0, 30))
        for day in range(3) if truth[player]["leaves"] else (0, 1, 2, 5, 8):
            for minute, event in enumerate(rng.choice(["build", "fight", "trade"], 10, p=STYLES[style])):
                time = joined + timedelta(days=day, minutes=minute)
                rows.append((player, time, event, round(skill + rng.normal(0, 8), 1), f"map{rng.integers(4)}"))
    rows.append(("late", START + timedelta(days=39), "build", 1.0, "map0"))
    frame = pl.DataFrame(rows, ["player", "time", "event", "score", "map"], orient="row")
    truth = pd.DataFrame.from_dict(truth, orient="index").rename_axis("player")
    return frame, truth.assign(even=truth["skill"] - 50, skewed=np.exp(truth["skill"] / 10))


@pytest.fixture(scope="session")
def frame(game):
    return game[0]


@pytest.fixture(scope="session")
def truth(game):
    return game[1]


@pytest.fixture(scope="session")
def played(frame):
    return pk.read_events(frame)


@pytest.fixture(scope="session")
def model(played):
    return pk.PlayerModel(minutes=0.02).fit(played)


@pytest.fixture(scope="session")
def labels(played):
    return pk.churn_labels(played, observe="4d", horizon="5d")


@pytest.fixture(scope="session")
def predictor(model, played, labels):
    return model.fit_predictor(played, labels)


@pytest.fixture(scope="session")
def taught(model, played, truth):
    """The predictor of a column of `truth`, from its first 100 players."""
    return cache(lambda column: model.fit_predictor(played, truth[column][:100]))


@pytest.fixture(scope="session")
def whole(days):
    return pk.read_events(days())


@pytest.fixture(scope="session")
def monthly(whole):
    return pk.PlayerModel(minutes=0.01).fit(whole)


@pytest.fixture(scope="session")
def churn(monthly, whole):
    return monthly.fit_predictor(whole, pk.churn_labels(whole))


@pytest.fixture
def saved(monthly, churn, days, tmp_path, monkeypatch):
    """The working folder, with the month as `log.csv`, its `model` and its `churn` predictor."""
    monkeypatch.chdir(tmp_path)
    days().write_csv("log.csv")
    monthly.save("model")
    churn.save("churn")
    return tmp_path
