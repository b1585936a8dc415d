"""What every synthetic row must obey."""
