"""Models of a table, and drawing rows from them."""
