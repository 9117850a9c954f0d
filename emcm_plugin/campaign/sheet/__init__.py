"""A sheet's cells, columns and statuses in, and an order's columns out."""
