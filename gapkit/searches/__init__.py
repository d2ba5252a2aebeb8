"""Searching for a recipe: a scene and a camera for each real domain."""
