"""The training loop, optimizers, encoders and distributed training."""
