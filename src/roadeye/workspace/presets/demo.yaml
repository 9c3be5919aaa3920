# Laid over the preset in a demo workspace only. The generated road is easier than a real one.
demo: {}
cracks:
  data: {labels: [sealed crack]}
  prepare: {scale: 0.33}
  train: {epochs: 5, steps_per_epoch: 80, crop_px: 128}
  mm_per_px: 5.0
lanes:
  prepare: {width_px: 256, height_px: 96}
  train: {epochs: 4, steps_per_epoch: 150}
