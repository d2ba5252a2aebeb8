"""The k-shot protocol and its statistics."""
