"""Fit surrogates to a query: read its rows, and ask its model how it learns."""
