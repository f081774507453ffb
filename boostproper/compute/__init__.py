"""The compute backend, through which a training session reaches the kernels."""
