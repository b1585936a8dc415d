"""Which type each column has."""
