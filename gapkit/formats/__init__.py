"""File formats: images, tables, and one module for each label format."""
