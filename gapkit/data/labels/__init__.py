"""Label formats, each able to follow its image to another size."""
