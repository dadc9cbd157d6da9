"""The back end for NVIDIA GPUs: it maps fused loop nests to kernels, and plans their launches."""
