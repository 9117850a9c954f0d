"""`SurrogateRegressor`: the one model of the labels behind picks, intervals and errors."""
