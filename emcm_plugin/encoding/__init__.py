"""Rows as coordinates, each of which knows its column, and as the keys of experiments."""
