"""The primitives, by family. Each keeps its shape rule, reference value and derivatives together."""
