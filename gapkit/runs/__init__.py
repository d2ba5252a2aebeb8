"""Run folders, the cache, devices, and parallel and distributed execution."""
