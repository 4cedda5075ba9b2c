"""The HTTP service: it takes records from nodes, and answers users."""
