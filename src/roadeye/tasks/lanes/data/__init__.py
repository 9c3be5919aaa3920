"""Lane labels, preprocessing, augmentation and training targets."""
