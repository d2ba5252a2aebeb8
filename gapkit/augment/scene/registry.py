"""Every scene stage, in the order in which they run. A new one is a module, and a line here."""

from gapkit.augment.scene import objects, scale

SCENE_STAGES = {"scale": scale.STAGE, "objects": objects.STAGE}
