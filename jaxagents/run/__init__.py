"""The impure part: collecting, driving updates, and keeping results."""
