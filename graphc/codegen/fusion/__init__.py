"""Loop transformations that both back ends share: fusion, collapsing, strip-mining and versioning."""
