"""People in frames: detection and tracking."""
