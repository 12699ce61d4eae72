"""Steps between NMS and the result: fragment merging, refitting, crops and masks."""
