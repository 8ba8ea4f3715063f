"""What `jaxagents` offers to Python programs. The commands call the same."""
