"""Scoring a model on labelled images, and tracing its errors: `score`."""
