"""Long footage and cameras to timed events. None of it needs PyTorch."""
