"""Runs and their records: taking them in, finding them and pruning them."""
