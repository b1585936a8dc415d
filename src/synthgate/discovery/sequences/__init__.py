"""What holds from one row to the next, and between a row and its parent."""
