"""Detection and segmentation: all that differs between them."""
