"""`PlayerModel` and its predictors, for people with their own logs (docs/players.md)."""
