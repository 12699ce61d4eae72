"""`east evaluate`. Scoring result files is faster than importing a detector, so the two are separate modules."""
