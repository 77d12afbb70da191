"""Sparse convolution, U-Nets, optimizers and the training loop."""
