"""What runs on a compute node: the hooks' client, the agent and the outbox."""
