# EAST as published, for ICDAR 2015. The paper adds ICDAR 2013's training images: --data icdar2013=DATASET.
# Its other rows: --set network.backbone=pvanet or pvanet2x, and --set network.geometry=quad.
network: {backbone: vgg16, geometry: rbox, widths: [128, 64, 32], reduce: false, batch_norm: false}
loss: {kind: paper, geometry_weight: 1, angle_weight: 10}

# Balanced cross-entropy penalizes missed text cells heavily, so scores are close to 1.
cell_threshold: 0.9
threshold: 0.9

# 512x512 crops, sampled uniformly, with no other augmentation.
augment: {scale: [1, 1], stretch: 1, tilt_degrees: 0, turned: 0, on_text: 0, blurred: 0, colour: 0}

# Adam from 1e-3, a tenth of it every 27,300 steps down to 1e-5, until the result stops improving.
optimiser:
  learning_rate: 1.0e-3
  decay_every: 27300
  floor: 0.01
  weight_decay: 0
  beta2: 0.999
  warmup_steps: 0
  clip_norm: null
average_steps: 1
steps: 163800
validation: {every: 2730, patience: 11}  # longer than one learning rate stage

sources:
  icdar2013: {weight: 0.229}  # 229 images to 1,000
