"""SQLite and DuckDB files, and PostgreSQL servers."""
