"""The domain gap: distances, the diagnosis, `measure` and `select`."""
