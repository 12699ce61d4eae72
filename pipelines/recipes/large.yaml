# The bundled `large`, from ImageNet weights. About 330,000 crops, as for the bundled weights:
#   east train large --data ICDAR2015 --data rendered=RENDERED -o run
base: small
network:
  backbone: convnext_tiny.fb_in22k_ft_in1k
  widths: [256, 128, 64]
  drop_path: 0.15
steps: 14000
crops_per_image: 1
optimiser: {learning_rate: 1.5e-3, backbone_factor: 0.17}
validation: {every: 1000}
sources:
  rendered: {weight: 0.65}
