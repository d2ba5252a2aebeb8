"""One page for each result, which opens offline."""
