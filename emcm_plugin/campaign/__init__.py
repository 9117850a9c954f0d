"""`plan_batch` and `review_campaign`: a campaign that is run from a sheet."""
