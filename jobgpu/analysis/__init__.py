"""Pure functions from stored summaries to figures and findings."""
