"""What exists, and at which version: listings, manifests and shards."""
