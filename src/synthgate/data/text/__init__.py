"""Numbers, dates and durations as people write them."""
