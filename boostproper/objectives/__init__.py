"""Gradients and hessians, and the standalone objective and metric."""
