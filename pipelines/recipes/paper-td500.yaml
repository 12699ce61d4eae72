# EAST as published, for MSRA-TD500's text lines. The paper adds HUST-TR400: --data hust=DATASET.
base: paper-icdar2015
network: {backbone: pvanet2x}
unit: line
validation: {protocol: td500}
sources:
  hust: {weight: 1.333}  # 400 images to 300
