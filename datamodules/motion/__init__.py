"""What moves in grey footage, and new footage made from old."""
