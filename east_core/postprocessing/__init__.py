"""Steps between NMS and the result: fragment merging, reading order and crops."""
