"""Super features: the hook, its registry, and the built-in plugins."""
