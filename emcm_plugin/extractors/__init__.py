"""Super features: the hooks, their registry, the built-in plugins, and the compiled scorer."""
