# Every setting that the papers state. "ours" marks a value that they leave open.
cracks:  # Deng, Zhang and Zhang, 2022
  split: {val: 0.1, test: 0.3}
  prepare:
    scale: 1.0
    msr: true
    msr_scales_px: [15, 80, 250]  # ours
    msr_input: alone
    fill_markings: true
  model:
    encoder: resnet50
    encoder_stride: 32
    decoder: linear
    decoder_width: 2
    dilation_rates: [4, 2, 1]  # 4 is stated; 2 and 1 are ours
  train:
    epochs: 200
    steps_per_epoch: null
    batch_size: 8  # ours
    optimizer: adam
    learning_rate: 0.001
    encoder_rate_factor: 1.0
    betas: [0.9, 0.995]
    weight_decay: 0.00001
    schedule: polynomial
    warmup_share: 0.0
    crop_px: 256
    crack_share: 0.6  # ours
    dice_weight: 0.0
lanes:  # Zheng et al., 2022: the authors' ResNet-18 recipe for TuSimple
  prepare: {width_px: 800, height_px: 320, horizon_cut: 0.2222, bonnet_cut: 0.0, max_lanes: 5}
  model:
    encoder: resnet18
    levels: [32, 16, 8]
    attention: softmax
    sample_points: 36
    normalisation: bgr
  train:
    epochs: 70
    steps_per_epoch: null
    batch_size: 40
    optimizer: adamw
    learning_rate: 0.001
    encoder_rate_factor: 1.0
    weight_decay: 0.01
    schedule: cosine
    warmup_share: 0.0
    frozen_stages: 0
    augmentation: authors
    overlap: line_iou
    class_weight: 6.0
    anchor_weight: 0.5
    length_factor: 1.0
    overlap_weight: 2.0
    segmentation_weight: 1.0
    segmentation_stride: 1
  calibrate: {threshold: 0.4, nms_px: 50, common_end: false}
