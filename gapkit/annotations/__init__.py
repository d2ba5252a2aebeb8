"""Boxes, outlines, keypoints and masks on an image, and how they move with it."""
