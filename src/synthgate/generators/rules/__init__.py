"""One small language for rules and conditions, and what makes rows obey it."""
