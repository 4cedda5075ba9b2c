"""What the site owns: its nodes, their agents, and where their GPU-hours went."""
