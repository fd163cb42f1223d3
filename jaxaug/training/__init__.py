"""A run from start to end: its assembly, the host loop, the dry run and the trained model."""
