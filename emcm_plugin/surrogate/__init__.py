"""The one model of the labels behind picks, intervals and error estimates."""
