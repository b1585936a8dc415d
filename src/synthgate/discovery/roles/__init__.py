"""Which columns are data, and which are identifiers, names, contacts or free text."""
