import pytest

from paperkit.models import attention, longformer, packing, structformer

ROUTES = {
    "a GPU's fused kernel": [(attention, "uses_fused_kernel", lambda device: True)],
    "many slabs": [(packing, "_SLAB", 256)],
    "recomputed scores": [(longformer, "_MOST_SCORES_KEPT", 0)],
    "recomputed layers": [(longformer.Longformer, "recompute", True), (structformer.Structformer, "recompute", True)],
}


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    """Sends a small model on a CPU down a path that is meant for large ones, or for a GPU."""
    for change in ROUTES[request.param]:
        monkeypatch.setattr(*change)
