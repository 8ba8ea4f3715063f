"""Flax modules, built from the specs."""
