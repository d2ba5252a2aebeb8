"""Scene stages, which rescale and recolour the objects of a render before the camera."""
