"""Our own batch rule: the problem, its candidates and constraints, and the one loop."""
