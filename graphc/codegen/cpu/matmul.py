"""Chooses how a matrix product runs."""

from graphc.codegen.cpu.tasks import Task
from graphc.codegen.kernel import Product
from graphc.codegen.llvm.target import Target


def schedule_product(step: Product, target: Target) -> list[Task | Product]:
    """A `Product` that remains is a call to BLAS."""
    return [step]
