"""The camera, the recipe that describes it, and `apply`."""
