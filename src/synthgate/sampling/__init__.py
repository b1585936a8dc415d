"""Drawing rows that obey the rules, with fresh values for placeholders."""
