"""How far the model can be trusted, with no test set: its error, and intervals for labels."""
