"""What to do: the join of the listing with the stored entries."""
