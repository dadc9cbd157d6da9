"""Matrix products on the CPU, and the strided products that convolutions are lowered to."""
