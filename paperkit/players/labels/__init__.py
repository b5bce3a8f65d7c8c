"""What is predicted, from which moment, and the guards against leakage."""
