# The last stage of the bundled `small`: what is not text on a scan. docs/models.md has the commands and the datasets.
start: small
steps: 640
batch_size: 8
crop_size: 320
freeze_batch_norm: true
average_steps: 200
checkpoint_every: 80
optimiser: {learning_rate: 2.5e-4, weight_decay: 0, beta2: 0.995, floor: 0, warmup_steps: 20}
augment: {scale: [0.8, 1.9], on_text: 0.65, turned: 0.08, colour: 0.7}

# Weights are relative to 1 for the unnamed dataset. Each of these sources is optional.
# The ranges of scales include those of detection: half size on a large page, and twice the size around small text.
sources:
  nastaliq:
    weight: 0.3
    augment: {scale: [0.7, 1.5], tilt_degrees: 3, turned: 0, colour: 0.5}
  rendered:
    weight: 1.1
    augment: {scale: [0.6, 1.6], tilt_degrees: 3, turned: 0.12, on_text: 0.5, colour: 0.5}
  patterns:
    weight: 1.3
    augment: {scale: [0.5, 1.8], tilt_degrees: 3, turned: 0.12, on_text: 0.3, colour: 0.5}
  mlt:
    weight: 0.7
    augment: {scale: [0.55, 1.5], on_text: 0.75, turned: 0.1}
  scans:
    weight: 0.4
    augment: {scale: [0.35, 1.6], tilt_degrees: 3, on_text: 0.3, colour: 0.5}
