"""Registering thermal frames to RGB frames, and measuring temperatures under their masks."""
