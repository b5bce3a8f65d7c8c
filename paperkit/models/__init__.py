"""Arrays to vectors, one model a file. Shapes: B samples, N tokens in a batch, T positions, D width, H heads."""
