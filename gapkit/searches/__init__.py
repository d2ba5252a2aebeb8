"""The staged search for a camera."""
