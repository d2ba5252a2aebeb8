"""Carrying RGB masks on to thermal frames, and reading temperatures under them."""
