"""Fetching, detection in a child process, and the commit of a part."""
