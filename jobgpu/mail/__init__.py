"""Mail to users, and the guard against idle jobs."""
