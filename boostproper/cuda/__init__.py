"""The compute backend for NVIDIA GPUs. Only `open_backend` imports the CUDA libraries."""
