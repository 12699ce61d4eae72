# The first stage of the bundled `small`, from ImageNet weights; `multiscript` and `archive` follow.
# About 1.6 million crops, as for the bundled weights:
#   east train small --data ICDAR2015 --data rendered=RENDERED --data td500=TD500 --data receipts=SROIE -o stage1
network:
  backbone: mobilenetv4_conv_small.e2400_r224_in1k
  widths: [128, 64, 32]
steps: 68000
crops_per_image: 4
optimiser: {learning_rate: 2.0e-3}
validation: {every: 2000}

# Weights are relative to 1 for the unnamed dataset. Each of these sources is optional.
sources:
  # `east synth` already varies the size of its text.
  rendered:
    weight: 0.5
    augment: {scale: [0.7, 1.5], tilt_degrees: 4, on_text: 0}
  # These two were model-labelled by `large`: see `east prepare --format east`.
  td500: {weight: 0.2}
  receipts: {weight: 0.12}
