"""Footage to batches. Knows no model."""

import warnings

warnings.filterwarnings("ignore", ".*`torch.jit.script` is not supported")  # from PyG, as it is imported
