import pytest

from paperkit.models import attention, longformer, structformer

ROUTES = {
    "a GPU's fused kernel": [(attention, "uses_fused_kernel", lambda device: True)],
    "many chunks": [(attention, "_CACHED_ELEMENTS", 256)],
    "recomputed scores": [(longformer, "_MOST_SCORES_KEPT", 0)],
    "recomputed layers": [
        (longformer.Longformer, "gradient_checkpointing", True),
        (structformer.Structformer, "gradient_checkpointing", True),
    ],
}


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    """Sends a small model on a CPU down a path that is meant for large ones, or for a GPU."""
    for change in ROUTES[request.param]:
        monkeypatch.setattr(*change)
