"""Our own batch rule: the problem, its shortlist, and which criterion suits which model."""
