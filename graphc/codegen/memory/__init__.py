"""Memory planning: which buffers may share memory."""
