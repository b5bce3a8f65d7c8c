"""The plain Longformer: padded batches through `LongformerForMaskedLM`'s own forward pass."""

import torch
from torch.nn.utils.rnn import pad_sequence

from paperkit.tokenizers.text import PAD


def padded(model, ids, lengths):
    """The stock model's inputs, (B, T) each."""
    ids = pad_sequence(ids.split(lengths.tolist()), batch_first=True, padding_value=PAD)
    on_cls = torch.zeros_like(ids)
    on_cls[:, 0] = model.global_attention
    return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "global_attention_mask": on_cls}


def logits(model, ids, lengths):
    """At every real token."""
    inputs = padded(model, ids, lengths)
    return model.stock(**inputs).logits[inputs["attention_mask"].bool()]


def loss(model, ids, lengths, masked, truth):
    labels = torch.full_like(ids, -100).index_copy(0, masked, truth).split(lengths.tolist())
    return model.stock(**padded(model, ids, lengths), labels=pad_sequence(labels, True, -100)).loss


@torch.no_grad()
def max_pool(model, ids, lengths):
    inputs = padded(model, ids, lengths)
    states = model.stock.longformer(**inputs).last_hidden_state
    return states.masked_fill(inputs["attention_mask"][..., None] == 0, -torch.inf).amax(1)
