"""A history to a vector: its tokens, aggregates and pretrained encoder, and how those are joined."""
