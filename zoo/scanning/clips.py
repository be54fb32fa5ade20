"""The videos that a scan can write: a clip of each event, and a copy of each file with its scores drawn on."""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import chain, pairwise, takewhile
from pathlib import Path

from datamodules.cache import Array
from datamodules.video.timeline import TimelineReader
from datamodules.video.writer import write_fragmented_h264, write_h264
from zoo.scanning.drawing import annotate_frame
from zoo.scanning.job import ScanJob
from zoo.scanning.layout import get_annotated_path, get_clip_path
from zoo.scanning.records import Source, WindowScore
from zoo.scanning.ring_buffer import BUFFER_SECONDS, MAX_CLIP_SIDE, POLL_SECONDS
from zoo.scanning.scanner import Scanner
from zoo.scanning.store import StoredEvent
from zoo.scanning.stream_job import StreamJob

MARGIN_SECONDS = 3.0  # before and after an event
FILE_CLIP_FPS = 25.0

log = logging.getLogger(__name__)


class EventClipWriter:
    """Writes on its own threads. A stream's clip grows with its event, and a file is read again once it is scored."""

    def __init__(self, directory: Path, scanner: Scanner, clips: bool, annotate: bool) -> None:
        self._directory, self._stop, self._clips, self._annotate = directory, scanner.stop, clips, annotate
        jobs: list[ScanJob] = [*scanner.stream_jobs, *scanner.file_jobs]
        self._jobs = {source.id: job for job in jobs for source in job.sources}
        self._windows: defaultdict[ScanJob, deque[WindowScore]] = defaultdict(deque)
        self._closed_events: defaultdict[ScanJob, list[StoredEvent]] = defaultdict(list)
        self._clip_ends: dict[str, float] = {}
        self._ended_jobs: set[ScanJob] = set()
        self._file_pool = ThreadPoolExecutor(1)
        self._stream_pool = ThreadPoolExecutor(4 * len(scanner.stream_jobs) + 1)

    def add_window(self, window: WindowScore) -> None:
        if self._annotate:
            job = self._jobs[window.source.id]
            windows = self._windows[job]
            windows.append(window)
            while isinstance(job, StreamJob) and windows[0].end < window.end - 2 * BUFFER_SECONDS:
                windows.popleft()

    def start_clip(self, stored: StoredEvent) -> Future[None] | None:
        """Start the clip of a stream's event that has just opened."""
        job = self._jobs[stored.source_id]
        if not (isinstance(job, StreamJob) and job.ring_buffer):
            return None
        self._clip_ends[stored.event.id] = math.inf
        return self._stream_pool.submit(self._record_clip, job, stored)

    def end_clip(self, stored: StoredEvent) -> None:
        job = self._jobs[stored.source_id]
        if stored.event.id in self._clip_ends:
            self._clip_ends[stored.event.id] = stored.event.end + MARGIN_SECONDS
        elif self._clips and not isinstance(job, StreamJob):
            self._closed_events[job].append(stored)

    def finish_source(self, source: Source) -> Future[None] | None:
        """Start the videos that are due once `source` has ended. The future raises `InterruptedError` on a stop."""
        job = self._jobs[source.id]
        if isinstance(job, StreamJob):
            self._ended_jobs.add(job)
            return None
        if source.coverage.status == "unfinished" or not (self._clips or self._annotate):
            return None
        events, windows = self._closed_events.pop(job, []), list(self._windows[job])
        low_threshold = source.config.low_threshold
        low_pairs = (pair for pair in pairwise(windows) if max(pair[0].score, pair[1].score) < low_threshold)
        last_low_time = max((window.source.offset + window.start for window, _ in low_pairs), default=0.0)
        keep_from = min(source.offset + source.coverage.end, last_low_time) - BUFFER_SECONDS  # for an open event
        is_last = source.id == job.sources[-1].id
        self._windows[job] = deque(w for w in windows if not is_last and w.source.offset + w.end > keep_from)
        return self._file_pool.submit(self._write_file_videos, list(job.sources), source, events, windows)

    def close(self) -> None:
        self._ended_jobs.update(self._jobs.values())
        self._file_pool.shutdown()
        self._stream_pool.shutdown()

    def _write_file_videos(
        self,
        timeline: Sequence[Source],
        finished: Source,
        events: Sequence[StoredEvent],
        windows: Sequence[WindowScore],
    ) -> None:
        indices = {source.id: index for index, source in enumerate(timeline)}
        for stored in events:
            index = indices[stored.source_id]
            origin = timeline[index].offset
            start, end = origin + stored.event.start - MARGIN_SECONDS, origin + stored.event.end + MARGIN_SECONDS
            while index and start < timeline[index].offset:
                index -= 1
            self._write_range(get_clip_path(stored.file_stem), timeline[index:], (start, end), windows, origin)
        if self._annotate and finished.coverage.is_finished:
            path = get_annotated_path(finished.name, finished.id)
            self._write_range(path, [finished], (finished.offset, math.inf), windows, finished.offset)

    def _write_range(
        self,
        relative_path: str,
        sources: Sequence[Source],
        time_range: tuple[float, float],
        windows: Sequence[WindowScore],
        origin: float,
    ) -> None:
        config, paths = sources[0].config, [Path(source.path or "") for source in sources]
        reader = TimelineReader(paths, sources[0].offset, time_range[0], fps=config.fps, aspect=config.aspect)
        frames = takewhile(
            lambda frame: frame.tick / FILE_CLIP_FPS < time_range[1], reader.frames(FILE_CLIP_FPS, MAX_CLIP_SIDE)
        )
        if (first := next(frames, None)) is None:
            log.warning("%s was not written, because its video can no longer be read.", self._directory / relative_path)
            return

        def iter_images() -> Iterator[Array]:
            for frame in chain([first], frames):
                if self._stop.is_set():
                    raise InterruptedError
                seconds = frame.tick / FILE_CLIP_FPS
                yield annotate_frame(frame.image, seconds, windows, config, origin) if self._annotate else frame.image

        write_h264(self._directory / relative_path, iter_images(), FILE_CLIP_FPS)

    def _record_clip(self, job: StreamJob, stored: StoredEvent) -> None:
        assert job.ring_buffer
        event, windows = stored.event, self._windows[job]

        def expects_more() -> bool:
            return job not in self._ended_jobs and not job.reader.error

        def iter_images(frames: Iterable[tuple[float, Array]]) -> Iterator[Array]:
            for seconds, image in frames:
                deadline = time.monotonic() + MARGIN_SECONDS * (job.reader.seconds - seconds < MARGIN_SECONDS)
                while (
                    self._annotate
                    and expects_more()
                    and windows[-1].start < seconds - 1
                    and time.monotonic() < deadline
                ):
                    time.sleep(POLL_SECONDS)  # until the frame has been scored, which without a signal it never is
                yield annotate_frame(image, seconds, list(windows.copy()), job.config) if self._annotate else image

        frames = job.ring_buffer.follow_frames(
            event.start - MARGIN_SECONDS, lambda: self._clip_ends[event.id], expects_more
        )
        try:
            with closing(frames):
                path = self._directory / get_clip_path(stored.file_stem)
                write_fragmented_h264(path, iter_images(frames), job.ring_buffer.rate)
        finally:
            del self._clip_ends[event.id]
