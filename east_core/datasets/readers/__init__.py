"""One reader for each annotation format. `east_core.datasets.formats` maps format names to readers."""
