"""Cameras that are not tuned to any real images."""

from gapkit.augment.camera.camera import Camera

# The baseline of `search`, and the default of the hand-set arm.
JITTER = Camera.from_dict(
    {
        "stages": {
            "exposure": {"stops": [-1, 1]},
            "channel_gains": {"red": [0.85, 1.15], "blue": [0.85, 1.15]},
            "blur": {"probability": 0.5, "sigma_px": [0.2, 1]},
            "noise": {"probability": 0.5, "shot": [0, 0.04], "read": [0, 0.005]},
            "contrast": {"gain": [0.7, 1.3]},
            "saturation": {"gain": [0.6, 1.4]},
            "jpeg": {"probability": 0.5, "quality": [60, 95]},
        }
    }
)
# Domain randomisation: wide enough that most real cameras lie within it.
RANDOMISED = Camera.from_dict(
    {
        "stages": {
            "exposure": {"stops": [-1.5, 1.5]},
            "channel_gains": {"red": [0.75, 1.3], "blue": [0.75, 1.3]},
            "uneven_lighting": {"probability": 0.5, "patch_stops": [0, 1]},
            "blur": {"probability": 0.5, "sigma_px": [0.2, 1]},
            "noise": {"probability": 0.5, "shot": [0, 0.05], "read": [0, 0.008]},
            "brightness": {"offset": [-0.1, 0.1], "auto": [0, 0.8]},
            "contrast": {"gain": [0.5, 1.6]},
            "gamma": {"exponent": [0.7, 1.4]},
            "saturation": {"gain": [0.4, 1.6]},
            "unsharp_mask": {"probability": 0.4, "amount": [0, 2]},
            "jpeg": {"probability": 0.5, "quality": [50, 95]},
        }
    }
)
