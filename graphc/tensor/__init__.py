from graphc.ops.scalar import add, and_, ge, gt, int_div, invert, le, lt, mod, mul, neg, or_, sub, true_div
from graphc.ops.scalar import pow_ as pow
