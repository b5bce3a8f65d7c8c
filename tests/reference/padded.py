"""The plain versions of the networks: padded batches through stock modules."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from paperkit.tokenizers.text import PAD


def longformer_logits(model, ids, lengths):
    """`LongformerForMaskedLM`'s own forward pass, at every real token."""
    padded = pad_sequence(ids.split(lengths.tolist()), batch_first=True, padding_value=PAD)
    real, on_cls = padded != PAD, torch.zeros_like(padded)
    on_cls[:, 0] = model.global_attention
    return model.stock(padded, attention_mask=real.long(), global_attention_mask=on_cls).logits[real]


def structformer_outputs(model, shape, categories, numbers, lengths):
    """The model's weights in `nn.TransformerEncoderLayer`s."""
    sessions = [torch.cat([model.cls, tokens]) for tokens in model.tokens(categories, numbers).split(lengths.tolist())]
    x = pad_sequence(sessions, batch_first=True)
    x = x + model.positions.weight[: x.shape[1]]
    padding = torch.arange(x.shape[1]) > torch.as_tensor(lengths)[:, None]
    stock = nn.TransformerEncoderLayer(shape.width, shape.heads, shape.feed_forward, 0.0, "gelu", batch_first=True)
    for layer in model.layers:
        parts = {"self_attn.out_proj": layer.out, "linear1": layer.up, "linear2": layer.down}
        parts |= {"norm1": layer.norm1, "norm2": layer.norm2}
        weights = {}
        for kind in ("weight", "bias"):
            weights |= {f"{name}.{kind}": getattr(module, kind) for name, module in parts.items()}
            weights[f"self_attn.in_proj_{kind}"] = torch.cat(
                [getattr(layer.query, kind), getattr(layer.key_value, kind)]
            )
        x = torch.func.functional_call(stock, weights, (x,), {"src_key_padding_mask": padding}, strict=True)
    return model.head(x[:, 0])


def mlp_outputs(model, categories, numbers, lengths):
    means = [tokens.mean(0) for tokens in model.tokens(categories, numbers).split(lengths.tolist())]
    return model.head(model.hidden(torch.stack(means)))


def assert_same_outputs_and_gradients(model, ours, reference):
    torch.testing.assert_close(ours, reference, atol=1e-4, rtol=1e-4)
    probe, weights = torch.randn_like(ours), list(model.parameters())
    gradients = (torch.autograd.grad(outputs, weights, probe, materialize_grads=True) for outputs in (ours, reference))
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)
