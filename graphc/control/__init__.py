"""Control flow for users: `scan` and its kin, `ifelse` and `vectorize`."""
