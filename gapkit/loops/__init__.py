"""A recipe inside someone else's training loop."""
