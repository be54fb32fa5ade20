"""Distinguishing packet loss from concatenation in an MPEG transport stream, where FFmpeg flags both as corrupt."""

KEYFRAME_DISTANCE = 3  # packets; FFmpeg flags one shortly before the point of concatenation


class DiscontinuityDetector:
    """A concatenated stream starts with a keyframe. A flagged packet that no keyframe follows indicates loss."""

    def __init__(self) -> None:
        self._remaining_packets = 0

    def detect_loss(self, is_corrupt: bool, is_keyframe: bool) -> bool:
        """Call it for every packet, in decoding order."""
        if is_corrupt:
            self._remaining_packets = KEYFRAME_DISTANCE
            return False
        is_overdue = self._remaining_packets == 1 and not is_keyframe
        self._remaining_packets = 0 if is_keyframe else max(0, self._remaining_packets - 1)
        return is_overdue
