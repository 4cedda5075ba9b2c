"""Sources of readings, behind one Protocol."""
