"""Datasets: their images, classes, splits and tiles, and the checks against leaks."""
