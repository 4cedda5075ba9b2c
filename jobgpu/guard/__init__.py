"""Warning about running jobs whose GPUs are idle, and cancelling them."""
