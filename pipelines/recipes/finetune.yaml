# Adapt a trained model to your own images. A few dozen labeled images are enough to start.
start: small
steps: 200
batch_size: 16
crop_size: 320

# The range of scales at inference: the detector upscales pages with small text.
augment: {scale: [1, 1.8], stretch: 1.1, tilt_degrees: 3, turned: 0.02, blurred: 0.05, colour: 0.5}

# Statistics from a few similar images would replace those from a million crops, and degrade the model in a few steps.
freeze_batch_norm: true
optimiser: {learning_rate: 1.0e-3, backbone_factor: 0.5, weight_decay: 0}

# Without these, fine-tuning on forms costs 0.15 of F on photos.
retention: {replay_fraction: 0.125, distillation_weight: 0.25, start_weight: 0.4}

# Imprecise labels pull scores toward 0.5, and so below the start model's threshold. This compensates.
loss: {score_temperature: 1.5}

validation: {every: 25, patience: 4}
checkpoint_every: 25
log_every: 5
