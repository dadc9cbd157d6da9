"""`mode="nan_guard"`: finds the op that made a NaN or an infinity."""
