"""Mail to users: composing it, queueing it and handing it over."""
