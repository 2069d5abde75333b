"""Training on reports that are half true, and their audit. Its names are in `data`, `handlers` and `auditing`."""
