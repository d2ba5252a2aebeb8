"""Child processes forked from a server that has imported torch, which saves each 3 seconds.

Commands that a test starts with `subprocess` still spawn theirs, as they do for users.
"""

import os
from multiprocessing.context import ForkServerContext, ForkServerProcess


class _Process(ForkServerProcess):
    """Takes its environment from the test, as a spawned process does, and not from the server."""

    def __init__(self, *, env, **options):
        super().__init__(**options)
        self.environment = os.environ | env

    def run(self):
        os.environ.clear()
        os.environ.update(self.environment)
        super().run()


class PreloadedContext(ForkServerContext):
    Process = _Process

    def __init__(self):
        # Not timm: `huggingface_hub` reads the environment when it is imported.
        self.set_forkserver_preload(["torch", "torchvision", "cv2", "scipy.stats"])
