"""From scores or points to positions. Nothing here sees a model."""
