"""The steps of a run that are particular to related tables and histories."""
