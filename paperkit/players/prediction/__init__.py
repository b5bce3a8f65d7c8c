"""Features and labels to a predictor: base learners, cross-validation, stacking and explanations."""
