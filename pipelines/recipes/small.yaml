# The bundled `small`, from ImageNet weights. docs/models.md has the commands that build its datasets.
network:
  backbone: mobilenetv4_conv_small.e2400_r224_in1k
  widths: [128, 64, 32]
threshold: 0.75
steps: 36000
batch_size: 48
crops_per_image: 4
augment: {scale: [0.6, 2.4]}
optimiser: {learning_rate: 2.5e-3}
validation: {every: 2000}
checkpoint_every: 2000

# Weights are relative to 1 for the unnamed dataset, ICDAR 2015. Each of these sources is optional.
sources:
  # The range of scales is that of detection: half size on a large page, and twice the size around small text.
  rendered:
    weight: 1
    augment: {scale: [0.5, 2], tilt_degrees: 4, on_text: 0.2, colour: 0.7}
  mlt:
    weight: 0.8
    augment: {scale: [0.45, 1.8], turned: 0.1}
  # Model-labelled invoices and receipts, at 200 to 300 dpi.
  scans:
    weight: 0.4
    augment: {scale: [0.35, 1.8], tilt_degrees: 3, on_text: 0.4, colour: 0.6}
  # Photos with empty label files.
  no_text:
    weight: 0.06
    augment: {scale: [0.6, 2]}
