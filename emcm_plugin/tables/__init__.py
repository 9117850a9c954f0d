"""Rows and labels in any container: convert, match, measure and rank them. No model is here."""
