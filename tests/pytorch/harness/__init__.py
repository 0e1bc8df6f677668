"""Unmodified PyTorch on the simulator: its wheel, and stand-ins for NVIDIA's libraries."""
