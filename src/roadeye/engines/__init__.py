"""Inference engines, which map a batch of images to the network output."""
