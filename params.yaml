# roadeye's settings. Edit them and run `dvc repro`, or try one with
# `dvc exp run -S cracks.train.epochs=20`. Only the stages that a change affects run again.

# The models that `dvc repro` builds.
models: [cracks, lanes]

# The generated demo road; null when data/raw holds your own data.
demo:
  # Seeds the generated road.
  seed: 0
  # Downward frames with labelme files.
  crack_frames: 140
  # Forward frames with TuSimple labels.
  lane_frames: 160
  # Frames of the drive that the demo surveys.
  drive_frames: 30

cracks:

  data:
    # Label names or mask values to learn. `roadeye init` records them.
    labels: ["sealed crack"]
    # Labels to treat as background. A label in neither list is an error.
    other_labels: []
    # Labels left out of the loss and the metrics, such as the mask value 255.
    ignore_labels: []
    # Width of a crack that was labelled as a line or a point.
    line_width_px: 10
    # Margins left out of the loss and the metrics, such as a bonnet.
    ignore_px:
      top: 0
      bottom: 0
      left: 0
      right: 0

  split:
    # Share of frames for validation. Frames already in data/splits never move.
    val: 0.15
    # Share of frames for the final test.
    test: 0.2
    # Consecutive frames kept in one split if no groups are given; null: a 20th, up to 50.
    run_length: null
    # Seeds the order in which groups are assigned.
    seed: 0

  prepare:
    # Frames are resized by this for the network; null: 0.5, or 1 for cracks under 8 px wide.
    scale: 0.33
    # Multi-scale Retinex, which evens out the light.
    msr: true
    # Its Gaussians' standard deviations, in source pixels.
    msr_scales_px: [15.0, 80.0, 250.0]
    # beside (the network also sees the plain frame) or alone.
    msr_input: beside
    # Paint over road markings with the pavement around them.
    fill_markings: false

  model:
    # A convolutional model's name in timm, such as resnet18, resnet50 or efficientnet_lite0.
    encoder: resnet18
    # imagenet, a Hugging Face name, a .safetensors file, or null for random weights.
    pretrained: imagenet
    # dilated, or the paper's baselines segnet and bisenet. The keys below shape dilated.
    network: dilated
    # 16 leaves out the encoder's last stage.
    encoder_stride: 16
    # Channels in the decoder.
    decoder_width: 32
    # false sets every rate to 1.
    dilation: true
    # Of the decoder's convolutions at strides 16, 8 and 4.
    dilation_rates: [4, 2, 1]
    # refined (ends at stride 4), detailed (at 2, for sharper edges) or linear (the paper's).
    decoder: refined

  train:
    # A bundle directory or registry name whose weights to begin with; null: model.pretrained.
    start_from: null
    # Validation and a checkpoint follow each epoch.
    epochs: 5
    # null: one pass over the training data.
    steps_per_epoch: 80
    # Examples per step, over all processes.
    batch_size: 8
    # adamw, adam (weight decay as an L2 term), or muon (adamw for the encoder and outputs).
    optimizer: adamw
    # The peak rate.
    learning_rate: 0.002
    # Multiplies the rate for the pretrained encoder.
    encoder_rate_factor: 0.5
    # A pretrained encoder's stem and this many stages are not trained, which saves time.
    frozen_stages: 0
    # In this last share of the steps, batch normalisation works as it will in prediction.
    fixed_statistics_share: 0.0
    # Adam's two decay rates.
    betas: [0.9, 0.999]
    # Applied to every parameter.
    weight_decay: 0.01
    # How the rate falls to zero: cosine, or polynomial (power 0.9).
    schedule: cosine
    # Share of the steps over which the rate first rises.
    warmup_share: 0.05
    # Random geometry and lighting.
    augment: true
    # With the same seed, processor and thread count, a CPU run repeats exactly.
    seed: 0
    # auto, cpu, cuda, cuda:N or mps.
    device: auto
    # auto (bf16 where the hardware has it), bf16 or fp32.
    precision: auto
    # Training processes on each machine, such as one for each GPU.
    processes: 1
    # Machines. The others each run `roadeye train TASK --node N`.
    nodes: 1
    # With several nodes: HOST:PORT of node 0, which runs `dvc repro`.
    address: null
    # Side of a training crop, after prepare.scale.
    crop_px: 128
    # Share of crops that are placed on a crack; the rest fall anywhere.
    crack_share: 0.6
    # Share of crops that are given another crop's cracks.
    paste_share: 0.0
    # Weight of the Dice loss, added to cross-entropy.
    dice_weight: 1.0

  export:
    # The lowest to try: int8, then bf16, then fp32.
    precision: int8
    # A precision is used only if it loses at most this much validation score against fp32.
    max_score_drop: 0.005
    # Training examples from which int8 takes its value ranges.
    calibration_examples: 48

  calibrate:
    # The A/L filter: keep a component if its area A and L = |length - width| are large enough.
    filter: true
    # How length and width are taken: centre_line, rotated_box or upright_box.
    measure: centre_line
    # The probability that a crack pixel needs; null: choose it on the validation frames.
    threshold: null
    # The limit on A, in source pixels; null: choose it likewise.
    min_area_px: null
    # The limit on L, in source pixels; null: choose it likewise.
    min_elongation_px: null
    # Calibration maximises pixel F1 plus this times the F1 of whole cracks.
    crack_count_weight: 0.1
    # The filter may delete at most this share of the correctly found crack pixels.
    max_crack_loss: 0.01
  # Ground size of a pixel in the labelled frames, if known. The bundle records it.
  mm_per_px: 5.0

lanes:

  data:
    # Label names or mask values to learn. `roadeye init` records them.
    labels: []
    # Labels to treat as background. A label in neither list is an error.
    other_labels: []
    # Labels left out of the loss and the metrics, such as the mask value 255.
    ignore_labels: []

  split:
    # Share of frames for validation. Frames already in data/splits never move.
    val: 0.15
    # Share of frames for the final test.
    test: 0.2
    # Consecutive frames kept in one split if no groups are given; null: a 20th, up to 50.
    run_length: null
    # Seeds the order in which groups are assigned.
    seed: 0

  prepare:
    # Width of the network's input.
    width_px: 256
    # Its height, after the cuts.
    height_px: 96
    # Share of rows removed at the top; null: down to just above the highest training label.
    horizon_cut: null
    # Share of rows removed at the bottom; null: up to just below the lowest training label.
    bonnet_cut: null
    # The most lanes reported in a frame; null: the most in a training frame.
    max_lanes: null

  model:
    # A convolutional model's name in timm, such as resnet18, resnet50 or efficientnet_lite0.
    encoder: resnet18
    # imagenet, a Hugging Face name, a .safetensors file, or null for random weights.
    pretrained: imagenet
    # The stride of the map that each stage reads; without 32, the encoder ends at 16.
    levels: [16, 16, 8]
    # ROIGather's attention: softmax, sigmoid, or none to switch it off.
    attention: softmax
    # Features sampled along each prior.
    sample_points: 12
    # imagenet (as the encoder was pretrained) or bgr (the authors': BGR over 255).
    normalisation: imagenet

  train:
    # A bundle directory or registry name whose weights to begin with; null: model.pretrained.
    start_from: null
    # Validation and a checkpoint follow each epoch.
    epochs: 4
    # null: one pass over the training data.
    steps_per_epoch: 150
    # Examples per step, over all processes.
    batch_size: 4
    # adamw, adam (weight decay as an L2 term), or muon (adamw for the encoder and outputs).
    optimizer: muon
    # The peak rate.
    learning_rate: 0.001
    # Multiplies the rate for the pretrained encoder.
    encoder_rate_factor: 1.0
    # A pretrained encoder's stem and this many stages are not trained, which saves time.
    frozen_stages: 1
    # In this last share of the steps, batch normalisation works as it will in prediction.
    fixed_statistics_share: 0.0
    # Adam's two decay rates.
    betas: [0.9, 0.999]
    # Applied to every parameter.
    weight_decay: 0.01
    # How the rate falls to zero: cosine, or polynomial (power 0.9).
    schedule: cosine
    # Share of the steps over which the rate first rises.
    warmup_share: 0.05
    # Random geometry and lighting.
    augment: true
    # With the same seed, processor and thread count, a CPU run repeats exactly.
    seed: 0
    # auto, cpu, cuda, cuda:N or mps.
    device: auto
    # auto (bf16 where the hardware has it), bf16 or fp32.
    precision: auto
    # Training processes on each machine, such as one for each GPU.
    processes: 1
    # Machines. The others each run `roadeye train TASK --node N`.
    nodes: 1
    # With several nodes: HOST:PORT of node 0, which runs `dvc repro`.
    address: null
    # road (a vehicle's motion, shadows and hidden patches) or authors (rotations and zooms).
    augmentation: road
    # The loss on a lane's points: line_iou, lane_iou (CLRerNet's) or smooth_l1.
    overlap: smooth_l1
    # Weight of the focal classification loss.
    class_weight: 6.0
    # Weight of the loss on start point, angle and length.
    anchor_weight: 0.1
    # Multiplies the length's part of that loss.
    length_factor: 5.0
    # Weight of the loss on a lane's points.
    overlap_weight: 4.0
    # Weight of the auxiliary segmentation loss.
    segmentation_weight: 2.0
    # That loss is taken at the input size divided by this.
    segmentation_stride: 4

  export:
    # The lowest to try: int8, then bf16, then fp32.
    precision: int8
    # A precision is used only if it loses at most this much validation score against fp32.
    max_score_drop: 0.005
    # Training examples from which int8 takes its value ranges.
    calibration_examples: 48

  calibrate:
    # The score that a lane needs; null: choose it on the validation frames.
    threshold: null
    # Lanes closer than this, in a frame 800 wide, are one; null: choose it likewise.
    nms_px: null
    # All lanes of a frame reach equally far ahead; null: choose it likewise.
    common_end: null
