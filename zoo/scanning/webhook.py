"""Posting alerts to a receiver that may be slow or down, each at least once."""

import json
import logging
import threading
import time
from collections import deque
from typing import Any
from urllib.parse import urlsplit

import httpx2

from datamodules.errors import UsageError
from datamodules.video.urls import expand_variables

TIMEOUT_SECONDS = 10.0
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 2.0
# At the end of a scan, delivery is given up once nothing has been delivered for this long.
DRAIN_SECONDS, INTERRUPTED_DRAIN_SECONDS = 20.0, 3.0
POLL_SECONDS = 0.02

log = logging.getLogger(__name__)


class WebhookSender:
    """Posts from a thread of its own, retrying until it is closed. No message names its URL, which may hold a secret.

    Attributes:
        delivered_ids: Receives the id of each alert that the receiver has accepted.
        last_error: Why the latest attempt failed, if it did.
    """

    def __init__(self, url: str) -> None:
        self._url = expand_variables(url)
        try:
            if urlsplit(self._url).scheme not in ("http", "https") or not httpx2.URL(self._url).host:
                raise ValueError
        except httpx2.InvalidURL, ValueError:
            raise UsageError("--webhook: give a URL that starts with http:// or https://.") from None
        try:
            self._client = httpx2.Client(timeout=TIMEOUT_SECONDS)
        except (ImportError, OSError, ValueError) as error:
            raise UsageError(
                f"--webhook: the HTTP client cannot start ({type(error).__name__}). Check SSL_CERT_FILE and the proxy "
                "variables."
            ) from None
        self.delivered_ids: deque[str] = deque()
        self.last_error: str | None = None
        self._pending: deque[dict[str, Any]] = deque()
        self._closed, self._has_work = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._deliver_alerts, daemon=True)

    @property
    def pending_count(self) -> int:
        return len(self._pending)

    def send_alert(self, alert: dict[str, Any]) -> None:
        self._pending.append(alert)
        self._has_work.set()
        if self._thread.ident is None:
            self._thread.start()

    def drain(self, stop: threading.Event) -> None:
        """Wait while deliveries make progress. Once `stop` is set, the wait for each is shorter."""
        count, progress_time = self.pending_count, time.monotonic()
        while self._pending:
            if self.pending_count < count:
                count, progress_time = self.pending_count, time.monotonic()
            if time.monotonic() - progress_time > (INTERRUPTED_DRAIN_SECONDS if stop.is_set() else DRAIN_SECONDS):
                return
            time.sleep(POLL_SECONDS)

    def close(self) -> None:
        self._closed.set()
        self._has_work.set()

    def _deliver_alerts(self) -> None:
        delay = MIN_RETRY_SECONDS
        with self._client as client:
            while not self._closed.is_set():
                self._has_work.clear()
                if not self._pending:
                    self._has_work.wait(1)
                    continue
                error, is_rejected = self._post_alert(client, self._pending[0])
                if error and not self.last_error:
                    log.warning("The webhook failed: %s. Alerts are kept, and tried again.", error)
                self.last_error = error
                if error is None:
                    self.delivered_ids.append(self._pending[0]["id"])
                    self._pending.popleft()
                    delay = MIN_RETRY_SECONDS
                    continue
                self._pending.rotate(-1 if is_rejected else 0)  # an alert that it refuses must not block the others
                self._closed.wait(delay)
                delay = min(2 * delay, MAX_RETRY_SECONDS)

    def _post_alert(self, client: httpx2.Client, alert: dict[str, Any]) -> tuple[str | None, bool]:
        """Return the error, if any, and whether it could be specific to this alert."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": alert["id"]}
        try:
            with client.stream("POST", self._url, content=json.dumps(alert), headers=headers) as response:
                status = response.status_code
                return None if response.is_success else f"HTTP status {status}", status not in (429, 502, 503, 504)
        except Exception as error:  # whatever it is, the alert must be tried again
            return type(error).__name__, False
