"""Evaluators, training, prediction and accuracy."""
