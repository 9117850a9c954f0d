"""Rows and labels in any container. Nothing here sees a model."""
