"""File bytes -> pages -> tiles -> engine -> quads."""
