"""The privacy spent on each data set across runs."""
