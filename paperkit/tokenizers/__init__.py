"""An EventLog to arrays: text (player2vec), structured (Structformer) and aggregates (trees)."""
