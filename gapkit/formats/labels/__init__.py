"""Label formats. Each module detects and reads one, and `registry` lists them."""
