# What `roadeye tune` searches. A key is any prepare, model or train setting of params.yaml.
# Give a list of choices, or a range: {low, high}, with `log: true` or a `step` if you like.
# The sampler may be tpe, gp or random; the pruner median, hyperband or none.
cracks:
  sampler: tpe
  pruner: median
  space:
    train.learning_rate: {low: 0.0003, high: 0.01, log: true}
    train.encoder_rate_factor: {low: 0.05, high: 1.0, log: true}
    train.crack_share: {low: 0.3, high: 0.9}
    train.dice_weight: {low: 0.0, high: 2.0}
    model.decoder_width: [16, 32, 48]
    prepare.msr_input: [beside, alone]
lanes:
  sampler: tpe
  pruner: median
  space:
    train.learning_rate: {low: 0.0003, high: 0.004, log: true}
    train.encoder_rate_factor: {low: 0.1, high: 1.0, log: true}
    train.class_weight: {low: 2.0, high: 8.0}
    train.overlap_weight: {low: 1.0, high: 8.0, log: true}
    train.overlap: [smooth_l1, line_iou]
