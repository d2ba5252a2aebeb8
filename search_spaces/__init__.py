"""The search spaces that ship with gapkit."""
