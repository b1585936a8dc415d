"""Discovery without differential privacy: cells that at least ten real units share."""
