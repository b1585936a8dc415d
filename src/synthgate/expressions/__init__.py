"""The language of rules and conditions."""
