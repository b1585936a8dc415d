"""The metrics that every release is judged on: one file each, named as in `GatedTolerances`."""
