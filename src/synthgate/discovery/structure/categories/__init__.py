"""Relations with a category: lookups, calendar parts, one-hot sets and placements."""
