"""For `torchrun`: train the specs of a JSON list, and keep each one's first gradients in a folder."""

import json
import sys
import weakref
from contextlib import contextmanager
from pathlib import Path

from safetensors.torch import save_file
from torch import distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from paperkit.commands.launching import run_rank0
from paperkit.runtime import distributed
from paperkit.training.runs import train_all
from paperkit.training.spec import RunSpec


@contextmanager
def keeping_first_gradients(folder):
    """Adam would hide an error in their scale. A hook, since a patched loop would give the runs other keys."""
    seen = []

    def keep(optimiser, *_):
        if optimiser not in seen and not distributed.current().rank:
            weights = (weight for group in optimiser.param_groups for weight in group["params"])
            gradients = {str(place): w.grad.clone() for place, w in enumerate(weights) if w.grad is not None}
            save_file(gradients, Path(folder) / str(len(seen)))
            seen.append(optimiser)

    with register_optimizer_step_pre_hook(keep):
        yield


def train(groups):
    groups.add(dist.group.WORLD)
    for spec in json.loads(sys.argv[1]):  # one at a time, or each rank would take runs of its own
        train_all([RunSpec.from_dict(spec)])
    return 0


if __name__ == "__main__":
    groups = weakref.WeakSet()
    with keeping_first_gradients(sys.argv[2]):
        status = run_rank0(lambda: train(groups))
    assert not groups, "gloo's threads outlive the command, and now and then abort the process as it exits"
    sys.exit(status)
