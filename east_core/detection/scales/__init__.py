"""Scale selection: `levels` decides which sizes run, `regions` where, and `merging` which level's boxes remain."""
