"""`emcm_batch_sampling`: the problem, its goal and constraints, and the one greedy loop."""
