"""Networks, model files and prediction."""
