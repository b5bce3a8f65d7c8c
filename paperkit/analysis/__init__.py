"""Vectors and predictions to tables."""
