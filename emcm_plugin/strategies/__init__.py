"""The published strategies. Start with emcm.py."""
