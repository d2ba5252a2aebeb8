"""Backbones, and cached image and patch features."""
