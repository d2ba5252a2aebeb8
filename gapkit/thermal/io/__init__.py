"""Reading thermal frames, their times, masks and references."""
