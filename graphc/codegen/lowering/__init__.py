"""From tensors to indices: the nodes of a program become stages, and steps on whole arrays."""
