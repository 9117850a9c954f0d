"""`compare_strategies` and `estimate_error`: what a strategy saves, and how a model errs."""
