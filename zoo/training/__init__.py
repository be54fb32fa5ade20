"""Training a model on Lightning: its command line, its callbacks and its checkpoints."""
