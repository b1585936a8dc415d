"""The jobs that a user starts: release, fit, evaluate and the dry run."""
