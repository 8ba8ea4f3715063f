"""The trainer's side of Unity's protocol."""
