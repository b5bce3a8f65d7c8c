from dataclasses import replace

import pytest

from paperkit.papers.profiles import SMOKE


@pytest.fixture(scope="session")
def spec_of(documents, sessions):
    """Makes a smoke spec by model name, with changes to its optimisation."""

    def make(model, task="binary", seed=0, **changes):
        if model in SMOKE.player2vec.sizes:
            spec = SMOKE.player2vec.spec(documents, model, seed)
        else:
            spec = SMOKE.structformer.spec(sessions, SMOKE.structformer.objective(sessions, task), model, seed)
        return replace(spec, optimisation=replace(spec.optimisation, **changes)) if changes else spec

    return make
