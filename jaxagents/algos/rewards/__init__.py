"""Reward signals. Each is one stream, with a discount and a value head of its own."""
