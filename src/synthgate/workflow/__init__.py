"""The jobs a user starts: release, fit, evaluate, monitor and the demo."""
