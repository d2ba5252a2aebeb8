"""The camera model: differentiable stages that move no pixel."""
