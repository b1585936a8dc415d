"""Reading and writing tables, their types, units and cells."""
