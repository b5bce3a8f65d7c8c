"""The papers' models: `longformer` for player2vec; `event_tokens`, `structformer`, `mlp` and `trees` for Structformer.

`configs` has their sizes, and `attention` the equation that both Transformers share.
"""
