"""Searching for settings. Each trial is an ordinary run, in a process of its own."""
