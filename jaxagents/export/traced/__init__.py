"""Translating any JAX function of a batch of agents into operators that Unity loads."""
