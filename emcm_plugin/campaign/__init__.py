"""A campaign with no test set: how good the model is, and what to order next."""
