"""Moving synthetic rows toward known margins and quantiles."""
