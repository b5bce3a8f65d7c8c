import pytest

from paperkit.runtime import attention, devices
from paperkit.runtime.memory import checkpointed, wrapping

ROUTES = {
    "a CPU's": [],
    "a GPU's": [(devices, "_host", None)],
    "a CPU's, in many pieces": [(attention, "_CACHED_SCORES", 256)],
}


@pytest.fixture(params=[(name, how) for name in ROUTES for how in ("kept", "recomputed")], ids=", ".join)
def route(request, monkeypatch):
    """Inside `with route(model)`, a small model on a CPU takes a path that is meant for large ones, or for a GPU."""
    name, how = request.param
    for change in ROUTES[name]:
        monkeypatch.setattr(*change)
    return lambda model: wrapping([*model.layers] * (how == "recomputed"), checkpointed)
