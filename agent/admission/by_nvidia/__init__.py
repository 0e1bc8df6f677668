"""The back end for nodes on which NVIDIA's device plugin hands out the GPUs."""
