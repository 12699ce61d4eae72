# EAST as published, for COCO-Text: axis-aligned boxes, so every target angle is 0.
# The paper scored this set as it did ICDAR 2015; --set validation.protocol=coco-text uses the set's own rules.
base: paper-icdar2015
