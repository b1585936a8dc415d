"""The recipient's estimates of the real population, from a model."""
