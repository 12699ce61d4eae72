"""Quads, label maps and non-maximum suppression, in numba and NumPy."""
