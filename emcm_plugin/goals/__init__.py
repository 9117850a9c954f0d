"""What a campaign is after: goals, thresholds and Pareto fronts."""
