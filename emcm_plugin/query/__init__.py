"""Check the arguments of one call, and resolve its learner, labelled rows, pool and members."""
