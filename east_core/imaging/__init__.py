"""File bytes to RGB pages, with limits, resizing and drawing."""
