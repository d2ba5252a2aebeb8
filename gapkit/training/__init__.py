"""Training a model: settings, sampling, the loop and pseudo-labels."""
