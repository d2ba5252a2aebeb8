"""Finding where one camera's frame lies in the other's. Nothing here reads a file."""
