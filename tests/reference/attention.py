"""Every layout as a dense mask, for `models.attention.dense_attention`."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

from paperkit.models import longformer
from paperkit.models.attention import attention_mask, dense_attention
from paperkit.runtime.attention import Packed, take


def dense(samples, width=np.inf, global_attention=False, rows=None):
    mask = attention_mask(samples.lengths.cpu().numpy(), width, global_attention).to(samples.device)
    rows = None if rows is None else torch.as_tensor(rows, device=samples.device)

    def attend(q, k, v, dropout_p):
        found = dense_attention(q.flatten(1), k.flatten(1), v.flatten(1), mask, q.shape[1], dropout_p)
        return take(found, rows).unflatten(1, q.shape[1:])

    return SimpleNamespace(samples=samples, rows=rows, attend=attend)


def from_cls(x, projections, context, layout, heads, dropout_p):
    q, k, v = (projection(x).unflatten(1, (heads, -1)) for projection in projections)
    found = dense(layout.samples, rows=layout.rows).attend(q, k, v, dropout_p).flatten(1)
    return torch.where(take(layout.samples.positions, layout.rows)[:, None] == 0, found, context)


@contextmanager
def dense_layouts():
    layouts = {"window": dense, "whole": dense, "from_cls": lambda samples: dense(samples, rows=samples.firsts)}
    with patch.multiple(Packed, **layouts), patch.object(longformer, "attend_from_cls", from_cls):
        yield
