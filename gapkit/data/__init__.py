"""Folders, images, labels and splits."""
