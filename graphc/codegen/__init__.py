"""Graphs to machine code: the kernel IR, fusion, buffers, vector maths and the back ends."""
