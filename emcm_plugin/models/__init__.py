"""The user's estimator: what is inside it, what it reads, and how to fit it again."""
