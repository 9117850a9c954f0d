"""Draw reviews and comparisons from arrays. Nothing here sees a model or a sheet."""
