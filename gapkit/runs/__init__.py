"""Run folders, the cache, devices and the executor."""
