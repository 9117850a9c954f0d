"""The public strategies and measures, and the steps that they share."""
