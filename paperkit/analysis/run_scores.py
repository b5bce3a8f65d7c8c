"""Finished runs' scores, sample by sample, so that their players can be resampled."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from paperkit.analysis.estimates import Estimate, Population, Scored
from paperkit.analysis.intervals import auroc, share
from paperkit.analysis.metrics import named
from paperkit.errors import PaperkitError, listing, require
from paperkit.tokenizers.datasets import Dataset, Sessions
from paperkit.tokenizers.text import Role
from paperkit.training.engagement import SessionCount, session_targets
from paperkit.training.runs import Run

_FEWEST_TOKENS = 100


def session_predictions(run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scored validation sessions, their classes, and the probability of each class. Divergence is a blind guess."""
    assert isinstance(run.spec.objective, SessionCount)
    found = run.predictions()
    truth = session_targets(Sessions(run.spec.data), run.spec.objective)[found["samples"]]
    return found["samples"], truth, softmax(np.nan_to_num(found["outputs"].astype(np.float64)), axis=1)


def session_score(runs: Sequence[Run], among: Run | None = None) -> Estimate:
    """One model's seeds: AUROC for two classes, and accuracy for more. `among` keeps the sessions that it scored."""
    population, owners = _players(runs)

    def scored(run: Run) -> Scored:
        samples, truth, chances = session_predictions(run)
        kept = np.isin(samples, among.predictions()["samples"] if among else samples)
        truth, chances = truth[kept], chances[kept]
        require(len(np.unique(truth)) > 1, "All the scored sessions have the same label.")
        score = auroc(truth, chances[:, 1]) if chances.shape[1] == 2 else share(chances.argmax(axis=1) == truth)
        return Scored(owners[samples[kept]], score)

    return population.estimate(map(scored, runs), most=1)


def session_loss(runs: Sequence[Run]) -> Estimate:
    """One model's seeds: the validation cross-entropy."""
    population, owners = _players(runs)

    def scored(run: Run) -> Scored:
        samples, truth, chances = session_predictions(run)
        return Scored(owners[samples], share(-np.log(chances[np.arange(len(truth)), truth].clip(min=1e-30))))

    return population.estimate(map(scored, runs))


def token_score(runs: Sequence[Run], metric: str, role: Role | None = None, split: str = "validation") -> Estimate:
    """One masked model's seeds: the `loss` or the `accuracy`, on all masked tokens or on those of one role."""
    (population, owners), tokens = _players(runs), Dataset(runs[0].spec.data).tokens

    def scored(run: Run) -> Scored:
        found = run.predictions(split)
        rows, values = found["samples"], found["outputs"][:, ("loss", "accuracy").index(metric)]
        kept = np.full(len(rows), True) if role is None else tokens["roles"][rows] == role
        rows, values, distinct = rows[kept], values[kept], len(np.unique(tokens["ids"][rows[kept]]))
        require(
            len(rows) >= _FEWEST_TOKENS and distinct > 1,
            f"A score needs {_FEWEST_TOKENS} such masked tokens of at least two words, and there are {len(rows):,} "
            f"of {distinct}.",
        )
        documents, inverse = np.unique(tokens.offsets.searchsorted(rows, side="right") - 1, return_inverse=True)
        sums, counts = np.bincount(inverse, values), np.bincount(inverse)
        return Scored(owners[documents], lambda weights: float(weights @ sums / (weights @ counts)))

    return population.estimate(map(scored, runs), most=1 if metric == "accuracy" else np.inf)


def _players(runs: Sequence[Run]) -> tuple[Population, np.ndarray]:
    """The players of one model's seeds, and the one behind each sample."""
    if len(names := dict(named(runs))) > 1:
        raise PaperkitError(f"A score is over one model's seeds, and these runs are of {listing(names)}.")
    players = Dataset(runs[0].spec.data).tokens.samples["player"]
    population = Population(players.unique().sort())
    return population, population.places(players)
