"""The levels and bins of each column."""
