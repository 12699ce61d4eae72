# The second stage of the bundled `small`: eleven scripts, digit tables and scanner dirt.
#   east train multiscript --set start=stage1/model --data ICDAR2015 --data rendered=RENDERED --data mlt=MLT \
#       --data receipts=RECEIPTS --data no_text=PHOTOS -o stage2
# The bundled weights differ in that their learning rate decayed linearly.
start: small
threshold: 0.75
steps: 9365
batch_size: 8
crop_size: 320
freeze_batch_norm: true
average_steps: 500
retention: {start_weight: 0.3}
optimiser: {learning_rate: 2.5e-4, weight_decay: 0, beta2: 0.995, floor: 0}
augment: {scale: [0.8, 1.9], on_text: 0.65, turned: 0.08, colour: 0.7}

# Weights are relative to 1 for the unnamed dataset. Each of these sources is optional.
sources:
  rendered:
    weight: 1.2
    augment: {scale: [0.7, 1.5], tilt_degrees: 4, turned: 0.18, on_text: 0.5, colour: 0.6}
  mlt:
    weight: 1.1
    augment: {scale: [0.55, 1.5], on_text: 0.75, turned: 0.1}
  # Model-labelled receipts and invoices.
  receipts:
    weight: 0.33
    augment: {scale: [0.6, 1.7], tilt_degrees: 3, on_text: 0.6, turned: 0.14, colour: 0.6}
  # Photos with empty label files.
  no_text:
    weight: 0.07
    augment: {scale: [0.6, 2], turned: 0.14, colour: 1}
