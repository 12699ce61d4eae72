"""The structure of a page, from its word boxes: orientation, lines, blocks, reading order and the page text."""
