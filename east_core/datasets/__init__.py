"""Labeled images: annotation readers, box repair, augmentation and synthetic rendering."""
