"""Notebook 06 itself, on simulations whose signals are off or strong: its verdicts have to follow them."""

from dataclasses import replace

import pandas as pd
import pytest

from paperkit.analysis.verdicts import HOLDS
from paperkit.errors import require
from paperkit.events.simulator import Simulation
from paperkit.models.configs import StructformerShape
from paperkit.papers.profiles import PROFILES, SMOKE
from paperkit.papers.structformer import BehaviorStructformer
from paperkit.runtime import scheduling

COUNTS = "A session's event counts go with engagement"
PREDICTS = {"One session predicts engagement", "One session predicts the later sessions alone"}
FIELDS = {"Fields add to event counts", "The MLP beats LightGBM on event counts"}
ORDER = {
    "The order of events adds to their content",
    "Structformer beats the MLP",
    "Structformer beats trees that are given the fields",
}
PERSONAS, DISORDER = "The clusters match known segments", "Over 1% of events arrive out of order"
PLANTED = {COUNTS, *PREDICTS, *FIELDS, *ORDER, PERSONAS, DISORDER}
OFF = dict.fromkeys(("personas", "count_signal", "value_signal", "order_signal", "order_noise"), 0)
SHAPE = StructformerShape(width=16, layers=2, heads=2, feed_forward=32, positions=64, category_width=4, dropout=0.0)


class Hurried(BehaviorStructformer):
    """Without the networks that no planted claim is about."""

    def spec(self, sessions, objective, model, seed):
        is_needed = model == "LightGBM" or model.endswith("-Small")
        require(is_needed and len(objective.cuts) == 1 and not objective.leaked, "Left out to save time.")
        return super().spec(sessions, objective, model, seed)


def holding(run_notebook, monkeypatch, mapped, **signals):
    sessions, text, signals = SMOKE.structformer, SMOKE.player2vec, OFF | signals
    whole = replace(sessions.networks["MLP-Small"], positions=512)
    changes = {
        "population": Simulation(players=2400, days=30, sessions=3, activities=14, seed=1, **signals),
        # The MLP reads whole sessions. Which events come before a cut would tell it their order.
        "networks": sessions.networks | {"Structformer-Small": SHAPE, "MLP-Small": whole},
        # With fewer steps, the MLP has not learnt the fields yet, nor the Transformer the order.
        "optimisation": replace(sessions.optimisation, rate=5e-3, batch=64, most_steps=360, schedule="constant"),
        "validation": 0.3,
        "scored": None,
    }
    sizes = text.sizes | {text.largest: replace(text.sizes[text.largest], layers=1, block=1024)}
    text = replace(text, population=Simulation(players=mapped, days=15, sessions=5, seed=1, **signals), sizes=sizes)
    text = replace(text, map_players=mapped)
    profile = replace(SMOKE, name="trial", player2vec=text, structformer=Hurried(**vars(sessions) | changes))
    monkeypatch.setattr(scheduling, "most_workers", lambda: 1)  # starting workers would take longer
    monkeypatch.setitem(PROFILES, "trial", profile)
    study = run_notebook("06_claims", profile="trial")["study"]
    claims = pd.read_csv(study.folder / "claims.csv")
    assert list(claims) == ["paper", "section", "claim", "measured", "interval", "verdict", "source"]
    assert set(claims.loc[claims["interval"] != "none", "claim"]) >= PLANTED
    return PLANTED & set(claims.loc[claims["verdict"] == HOLDS, "claim"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mapped", "signals", "expected"),
    [
        (160, {}, set()),
        (80, {"order_signal": 3}, PREDICTS | ORDER),
        (
            320,
            {"count_signal": 3, "value_signal": 3, "personas": 3, "order_noise": 3},
            {COUNTS, *PREDICTS, *FIELDS, PERSONAS, DISORDER},
        ),
    ],
    ids=["nothing", "order", "all but order"],
)
def test_exactly_the_planted_claims_hold(run_notebook, monkeypatch, mapped, signals, expected):
    assert holding(run_notebook, monkeypatch, mapped, **signals) == expected
