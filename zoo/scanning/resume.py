"""Where to resume a sequence of segment files, so that its events are those of an uninterrupted scan."""

from collections.abc import Sequence

from zoo.scanning.clips import MARGIN_SECONDS
from zoo.scanning.file_job import FileJob
from zoo.scanning.records import Source
from zoo.scanning.store import EventStore


def resume_job(job: FileJob, store: EventStore) -> bool:
    """Update `job` from the store, which another rank may have changed. Return False if nothing is left to do."""
    sources = [next(iter(store.list_sources(source.id)), source) for source in job.sources]
    finished_count = next((index for index, s in enumerate(sources) if not s.coverage.is_finished), None)
    if finished_count is None:
        return False
    job.resume_from(sources, _find_resume_time(job, sources[:finished_count], store) if finished_count else 0.0)
    return True


def _find_resume_time(job: FileJob, finished: Sequence[Source], store: EventStore) -> float:
    """Return the start of the latest stored window that no event crosses, and after which a clip could not reach."""
    window_seconds = job.sampling.window
    latest = finished[-1].offset + finished[-1].coverage.end - 2 * window_seconds - MARGIN_SECONDS
    for source in reversed(finished):
        for start, _, score in reversed(store.list_window_scores(source.id)):
            time = source.offset + start
            if score >= job.config.low_threshold:
                latest = min(latest, time - window_seconds - job.sampling.stride)
            elif time <= latest:
                return time
    return finished[0].offset
