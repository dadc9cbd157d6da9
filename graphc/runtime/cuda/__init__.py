"""Runs launch plans on a GPU. Only `cupy_device` touches hardware, through the interface in `device`."""
