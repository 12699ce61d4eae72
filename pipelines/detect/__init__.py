"""`east detect`: multithreaded detection on local files."""
