"""Rows that are described rather than listed. Nothing here sees a model or a label."""
