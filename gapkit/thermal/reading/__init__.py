"""Thermal files as they come: their values, their units, their times and their masks."""
