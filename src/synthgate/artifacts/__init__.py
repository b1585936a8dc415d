"""What a release folder holds: the manifest, the report and the signature."""
