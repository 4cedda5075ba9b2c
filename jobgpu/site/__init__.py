"""Installing jobgpu at a site, and checking it."""
