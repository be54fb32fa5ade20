"""Running a scan's jobs on threads, as one series of messages."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, Queue

from datamodules.parallel import workers
from zoo.inference.predictor import Predictor
from zoo.scanning.file_job import FileJob
from zoo.scanning.job import ScanJob
from zoo.scanning.planning import ScanPlan
from zoo.scanning.records import Message, SourceProgress
from zoo.scanning.stream_job import StreamJob

PROGRESS_SECONDS = 2.0  # between reports of coverage
POLL_SECONDS = 0.2
QUEUE_SIZE = 256


@dataclass(frozen=True)
class _JobEnded:
    error: BaseException | None


class Scanner:
    """Runs every stream at once, and as many file timelines as there are cores.

    Args:
        stop: Once it is set, open events are closed and the messages end.
        keep_frames: Keep each stream's last seconds, for clips.
        claim_job: Is called on a worker thread before a file job starts. If it returns False, the job is left out.
    """

    def __init__(
        self,
        plan: ScanPlan,
        predictor: Predictor,
        stop: threading.Event | None = None,
        keep_frames: bool = False,
        claim_job: Callable[[FileJob], bool] = lambda _: True,
    ) -> None:
        self.stop, self._claim_job = stop or threading.Event(), claim_job
        self.stream_jobs = [
            StreamJob(plan.sources[source_id], url, predictor, self.stop, keep_frames)
            for source_id, url in plan.urls.items()
        ]
        self.file_jobs = [FileJob([plan.sources[i] for i in ids], predictor, self.stop) for ids in plan.timelines]

    def iter_messages(self) -> Generator[Message | None]:
        """Yield each message, and None whenever no other is waiting, which is a good moment to write a batch."""
        queue: Queue[Message | _JobEnded] = Queue(QUEUE_SIZE)
        waiting_jobs: deque[ScanJob] = deque([*self.stream_jobs, *self.file_jobs])
        running_jobs: set[ScanJob] = set()
        remaining_count, progress_time = len(waiting_jobs), time.monotonic()

        def run_job(job: ScanJob) -> None:
            error = None
            try:
                if not self.stop.is_set() and (not isinstance(job, FileJob) or self._claim_job(job)):
                    running_jobs.add(job)
                    for message in job.iter_messages():
                        queue.put(message)
            except BaseException as caught:
                error = caught
            running_jobs.discard(job)
            queue.put(_JobEnded(error))

        def run_worker() -> None:
            with suppress(IndexError):  # no job is left
                while True:
                    run_job(waiting_jobs.popleft())

        def stop_workers() -> None:
            nonlocal remaining_count
            while remaining_count:
                self.stop.set()
                remaining_count -= isinstance(queue.get(), _JobEnded)

        # Daemon threads, because a generator that a variable still holds is closed only after all others have ended.
        for _ in range(len(self.stream_jobs) + workers()):
            threading.Thread(target=run_worker, daemon=True).start()
        atexit.register(stop_workers)
        final_ids: set[str] = set()
        try:
            while remaining_count:
                if queue.empty():
                    if time.monotonic() - progress_time > PROGRESS_SECONDS:
                        active = (source for job in list(running_jobs) for source in job.get_active_sources())
                        yield from [SourceProgress(source) for source in active if source.id not in final_ids]
                        progress_time = time.monotonic()
                    yield None
                try:
                    message = queue.get(timeout=POLL_SECONDS)
                except Empty:
                    continue
                if isinstance(message, _JobEnded):
                    remaining_count -= 1
                    if message.error:
                        raise message.error
                    continue
                if isinstance(message, SourceProgress) and message.is_final:
                    final_ids.add(message.source.id)
                yield message
        finally:
            stop_workers()
            atexit.unregister(stop_workers)
