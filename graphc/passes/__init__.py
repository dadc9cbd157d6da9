"""Graph to graph: derivatives, inlining, stable forms, shapes and simplification."""
