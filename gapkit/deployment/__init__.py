"""Using a trained model: `load_model`, `predict` and `export`."""
