"""The networks of the built-in evaluators. Importing any of them imports torch."""
