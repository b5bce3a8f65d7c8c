import pytest

from paperkit.models import kernels, longformer, structformer
from paperkit.runtime import devices

ROUTES = {
    "a GPU's": [(devices, "_HOST", None)],
    "a GPU's, with many blocks": [(devices, "_HOST", None), (longformer, "_MOST_PADDED", 0)],
    "many chunks": [(kernels, "_CACHED_ELEMENTS", 256)],
    "recomputed scores": [(longformer, "_MOST_SCORES_KEPT", 0)],
    "recomputed layers": [
        (longformer.Longformer, "gradient_checkpointing", True),
        (structformer.Structformer, "gradient_checkpointing", True),
    ],
}
ROUTES["a GPU's, with recomputed layers"] = ROUTES["a GPU's"] + ROUTES["recomputed layers"]


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    """Sends a small model on a CPU down a path that is meant for large ones, or for a GPU."""
    for change in ROUTES[request.param]:
        monkeypatch.setattr(*change)
