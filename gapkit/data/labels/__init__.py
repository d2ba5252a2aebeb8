"""Label formats: reading them into classes, and carrying them to resized images."""
