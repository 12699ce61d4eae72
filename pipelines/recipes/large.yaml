# The bundled `large`, from ImageNet weights, on the same datasets as `small`.
base: small
network:
  backbone: convnext_tiny.fb_in22k_ft_in1k
  widths: [256, 128, 64]
  drop_path: 0.15
steps: 12000
batch_size: 24
crops_per_image: 2
optimiser: {learning_rate: 1.5e-3, backbone_factor: 0.17}
validation: {every: 1000}
sources:
  rendered: {weight: 0.7}
  mlt: {weight: 0.6}
  scans: {weight: 0.25}
  no_text: {weight: 0.1}
