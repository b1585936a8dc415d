"""A fitted model: fitting it, saving it and loading it."""
