"""Registering thermal frames to RGB frames."""
