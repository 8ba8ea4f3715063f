"""Carrying a trained state into a scene or a network that has changed."""
