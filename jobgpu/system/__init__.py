"""Files, locks, sockets, clocks and child processes. Nothing here knows of GPUs or jobs."""
