# Longer schedules, and what helped on held-out training and validation frames. See docs/results.md.
cracks:
  prepare:
    scale: 0.7
  model:
    encoder: efficientnet_lite0
    decoder: detailed
  train:
    epochs: 12
    steps_per_epoch: 500
    crop_px: 192
    optimizer: muon
    encoder_rate_factor: 0.3
    frozen_stages: 1
    paste_share: 0.6
lanes:
  prepare:
    width_px: 416
    height_px: 160
  model:
    pretrained: timm/resnet18.tv_in1k
  train:
    epochs: 8
    steps_per_epoch: 400
    encoder_rate_factor: 0.5
