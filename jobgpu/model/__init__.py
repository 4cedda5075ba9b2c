"""Plain data and its arithmetic, with no I/O."""
