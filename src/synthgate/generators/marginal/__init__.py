"""The default generator with differential privacy: select, measure and refit over marginals."""
