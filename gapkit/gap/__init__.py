"""Statistics, embeddings, distances and `measure`."""
