"""A scan into a directory, from opening its event store to its final report."""

import logging
import secrets
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datamodules.errors import UsageError, ZooError, format_count, listing
from datamodules.ranks import ranks
from datamodules.video.urls import is_stream_url
from zoo.inference.predictor import Predictor
from zoo.io.output_directory import lock_output_directory, make_busy_error
from zoo.scanning.clips import EventClipWriter
from zoo.scanning.config import EventConfig
from zoo.scanning.directory import delete_temporary_files, make_output_filter, open_store
from zoo.scanning.file_job import FileJob
from zoo.scanning.planning import ScanPlan, plan_scan
from zoo.scanning.progress import ScanProgress
from zoo.scanning.publisher import ExportPublisher
from zoo.scanning.ranks import ShardCoordinator
from zoo.scanning.recorder import Listeners, ScanRecorder
from zoo.scanning.records import Source, WindowScore
from zoo.scanning.report import format_headline
from zoo.scanning.resume import resume_job
from zoo.scanning.scanner import Scanner
from zoo.scanning.store import EventStore, WriteBatch

RANK_LOCK_TIMEOUT_SECONDS = 600  # while other ranks plan or export
VIDEO_SETTINGS = ("clips", "annotate")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanOutput:
    """Where a scan writes, and what.

    Attributes:
        model_identity: What scores depend on. A scan resumes only with the same.
        notice: A warning for the top of the report.
    """

    directory: Path
    model_identity: dict[str, Any]
    clips: bool = False
    annotate: bool = False
    overwrite: bool = False
    notice: str | None = None


@dataclass(frozen=True)
class ScanResult:
    """How a scan ended. A rank that is not the last to end reports no `sources` and no `headline`.

    Attributes:
        sources: Those that the inputs name.
        ignored: The files in the input directories that are not videos, with the reason.
        errors: Failures other than those of the sources: undelivered alerts, and failed writes.
    """

    sources: list[Source] = field(default_factory=list)
    headline: str | None = None
    ignored: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def run_scan(
    inputs: Sequence[tuple[str, EventConfig]],
    predictor: Predictor,
    output: ScanOutput,
    listeners: Listeners,
    stop: threading.Event,
) -> ScanResult:
    """Scan `inputs` until they end or `stop` is set, adding to whatever the directory already holds.

    Raises:
        UsageError: The directory is in use, or holds a scan with other settings.
        ZooError: `output.overwrite` is set, and nothing could be scored. The stored results are then kept.
    """
    is_live, is_rank = any([is_stream_url(name) for name, _ in inputs]), ranks() > 1  # noqa: C419  checks every URL
    if is_rank and (is_live or output.overwrite):  # a late rank would overwrite the others' work
        raise UsageError(describe_rank_usage())
    directory, lock_timeout = output.directory, RANK_LOCK_TIMEOUT_SECONDS if is_rank else 0
    coordinator = ShardCoordinator(directory)
    with ExitStack() as resources:
        directory_lock = resources.enter_context(ExitStack())
        directory_lock.enter_context(lock_output_directory(directory, lock_timeout))
        is_alone = not coordinator.count_other_ranks()
        if not (is_alone or is_rank):
            raise make_busy_error(directory)
        store = resources.enter_context(closing(open_store(directory)))
        plan, batch = _prepare_store(store, inputs, output, is_alone)
        publisher = ExportPublisher(store, directory, output.notice)
        if is_rank:
            coordinator.join()
            resources.callback(coordinator.leave)
            directory_lock.close()
        elif not batch.clear:
            publisher.publish_events([], rewrite=True)
            publisher.publish_tables()
        if webhook := listeners.webhook:
            resources.callback(webhook.close)
            for alert in store.list_undelivered_alerts() if is_alone and not batch.clear else ():
                webhook.send_alert(alert)

        def claim_job(job: FileJob) -> bool:
            name = job.sources[-1].id
            if is_rank and not coordinator.try_lock(name):
                return False
            has_work = output.overwrite or resume_job(job, store)
            if not has_work:
                coordinator.release_lock(name)
            return has_work

        scanner = Scanner(plan, predictor, stop, output.clips or output.annotate, claim_job)
        with closing(EventClipWriter(directory, scanner, output.clips, output.annotate)) as clip_writer:
            recorder = ScanRecorder(
                store,
                batch,
                clip_writer,
                None if is_rank else publisher,
                listeners,
                is_live,
                lambda source: coordinator.release_lock(source.id),
            )
            _record_messages(scanner, recorder, plan.seconds and plan.seconds / ranks())
        if recorder.is_waiting_to_clear:
            causes = [f"{s.name}: {s.coverage.cause}" for s in batch.sources.values() if s.coverage.cause]
            raise ZooError(f"Nothing was scored, so the results in {directory} have been kept.{listing(causes)}")
        if webhook:
            webhook.drain(stop)
            recorder.flush(force=True)
        errors = _describe_errors(recorder, listeners, store)

        if is_rank:
            directory_lock.enter_context(lock_output_directory(directory, lock_timeout))
            coordinator.leave()
            if coordinator.count_other_ranks():  # torchrun ends the others if one fails, so only the last one reports
                return ScanResult()
            store.close_open_events()
        sources = {source.id: source for source in recorder.publish_results(publisher)}
        headline = format_headline(len(store.list_events()), list(sources.values()))
        errors += [f"Results could not be written: {recorder.storage_error}."] if recorder.storage_error else []
        return ScanResult([sources[source_id] for source_id in plan.input_ids], headline, plan.ignored, errors)


def describe_rank_usage() -> str:
    return (
        f"This is one of {ranks()} ranks, which divide files among them: give them all one --out, no --overwrite "
        "and no camera. To scan alone, set WORLD_SIZE=1."
    )


def _prepare_store(
    store: EventStore, inputs: Sequence[tuple[str, EventConfig]], output: ScanOutput, is_alone: bool
) -> tuple[ScanPlan, WriteBatch]:
    """Plan the scan and store the plan. For `overwrite`, that is left to the returned batch, which clears the store."""
    settings = output.model_identity | {"clips": output.clips, "annotate": output.annotate}
    stored_sources = store.list_sources()
    clear = output.overwrite and bool(stored_sources)
    stored = {} if clear else {source.id: source for source in stored_sources}
    _check_settings(store.get_metadata("settings") or settings, settings, list(stored.values()), output.directory)
    salt = store.get_metadata("salt") or secrets.token_hex(8)
    plan = plan_scan(inputs, list(stored.values()), make_output_filter(), salt)

    changed = {source.id: source for source in plan.sources.values() if source != stored.get(source.id)}
    batch = WriteBatch(clear, {"settings": settings, "salt": salt, "ignored": plan.ignored}, changed)
    if clear:
        return plan, batch
    store.write_batch(batch)
    if is_alone:
        store.close_open_events()
        input_ids = set(plan.input_ids)
        store.delete_empty_sources([i for i in stored if i not in input_ids and _is_obsolete(plan.sources[i])])
        delete_temporary_files(output.directory)
    if finished_count := sum(plan.sources[source_id].coverage.is_finished for source_id in plan.input_ids):
        log.info("Resuming: %d of %s already scanned.", finished_count, format_count(len(plan.input_ids), "source"))
    return plan, WriteBatch()


def _is_obsolete(source: Source) -> bool:
    """A mistyped name need not be listed once a scan no longer gives it, but a file that is yet to be read must."""
    is_pending = source.coverage.status == "unfinished" and not source.is_replaced and Path(source.path or "").is_file()
    return not (source.coverage.is_finished or is_pending)


def _check_settings(stored: dict[str, Any], settings: dict[str, Any], sources: list[Source], directory: Path) -> None:
    """A finished file would not get the clips that a new flag asks for, whereas a camera's later events do."""
    scored_kinds = {source.kind for source in sources if source.coverage.scored_seconds}
    names = [name for name in settings if stored.get(name) != settings[name]]
    if any(name not in VIDEO_SETTINGS for name in names) and scored_kinds:
        difference = "another model"
    elif names and "file" in scored_kinds:
        difference = "other settings (" + ", ".join(f"{'' if stored.get(n) else 'no '}--{n}" for n in names) + ")"
    else:
        return
    raise UsageError(
        f"--out {directory} holds a scan with {difference}. Give the same, or name another directory; "
        "--overwrite deletes the stored events."
    )


def _record_messages(scanner: Scanner, recorder: ScanRecorder, total_seconds: float | None) -> None:
    with closing(ScanProgress(total_seconds)) as progress, closing(scanner.iter_messages()) as messages:
        for message in messages:
            if message is None:
                recorder.flush()
                continue
            recorder.add_message(message)
            if isinstance(message, WindowScore):
                progress.add_window(message)
        recorder.flush()  # before waiting for videos, since it ends the clips of the last events
        recorder.flush(force=True)


def _describe_errors(recorder: ScanRecorder, listeners: Listeners, store: EventStore) -> list[str]:
    webhook = listeners.webhook
    count = webhook.pending_count if webhook else len(store.list_undelivered_alerts())
    if not count:
        return []
    reason = (webhook.last_error or "no answer yet") if webhook else "no --webhook was given"
    advice = "" if recorder.storage_error else " The next scan with this --out and a --webhook sends the rest."
    message = f"{format_count(count, 'alert')} not delivered: {reason}.{advice}"
    if webhook:
        return [message]
    log.warning("%s", message)
    return []
