"""Replay a labelled table to see what each strategy would have saved."""
