"""What is derived from runs: each run's figures, and their sums by day and month."""
