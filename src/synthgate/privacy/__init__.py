"""The curator of private rows, its noise and its budget, and the accountants."""
