"""ML-Agents' settings and flags, typed."""
