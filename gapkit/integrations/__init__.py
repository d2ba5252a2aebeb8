"""A recipe inside torch, torchvision, Albumentations and ultralytics training loops."""
