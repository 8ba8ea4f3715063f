"""Reading run folders, ours or ML-Agents', and showing them as a page."""
