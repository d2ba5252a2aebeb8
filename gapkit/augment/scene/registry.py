"""Every scene stage, in the order in which they run. A new one is a module, and a line here."""

from gapkit.augment.scene import background, objects, scale

SCENE_STAGES = {"scale": scale.STAGE, "background": background.STAGE, "objects": objects.STAGE}
