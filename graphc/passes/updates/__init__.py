"""Updates of shared variables: what is assigned, and which rows change."""
