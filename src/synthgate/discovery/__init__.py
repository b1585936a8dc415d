"""Finding a table's types, roles, levels and bins, by asking its curator."""
