"""RGB-to-thermal image translation."""
