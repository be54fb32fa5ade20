"""A scan's progress bar."""

from datamodules.terminal import ProgressBar
from zoo.scanning.records import WindowScore


class ScanProgress:
    """Counts seconds of video, so that its rate is the speed relative to real time."""

    def __init__(self, total_seconds: float | None) -> None:
        layout = "{l_bar}{bar}| {n:.0f} of {total:.0f} s, {remaining} left" if total_seconds else "{desc}: {n:.0f} s"
        self._bar = ProgressBar(
            desc="Scanning",
            total=total_seconds or None,
            bar_format=layout + "{postfix}",
            mininterval=0.2,
        )
        self._positions: dict[str, float] = {}

    def add_window(self, window: WindowScore) -> None:
        bar, position = self._bar, self._positions.get(window.source.id, 0.0)
        step = min(window.end - position, window.end - window.start)
        self._positions[window.source.id] = window.end
        bar.set_postfix_str(f"{bar.n / max(bar.format_dict['elapsed'], 1e-3):.1f}x real time", refresh=False)
        bar.total = bar.total and max(bar.total, bar.n + step)  # a header may understate
        bar.update(step)

    def close(self) -> None:
        self._bar.close()
