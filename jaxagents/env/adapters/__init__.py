"""Bridges between jaxagents and other environment interfaces."""
