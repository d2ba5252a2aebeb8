"""Temperature and water stress, by frame and by plot."""
