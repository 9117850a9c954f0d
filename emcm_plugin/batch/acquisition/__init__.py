"""Acquisition functions: what any row's label is worth, given the rows picked before it."""
