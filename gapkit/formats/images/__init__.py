"""Reading, resizing and encoding images."""
