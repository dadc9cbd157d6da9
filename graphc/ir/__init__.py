"""The typed expression graph: types, variables, nodes, lengths and traversal."""
