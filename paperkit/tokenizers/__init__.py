"""The papers' tokenizers: `text` for player2vec, `structured` for Structformer, and `aggregates` for its trees."""
