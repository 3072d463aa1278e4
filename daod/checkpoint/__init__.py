"""Model files, checkpoints, and weight files from elsewhere."""
