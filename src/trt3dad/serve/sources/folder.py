"""A watched folder: what is there, then what arrives, each scan once and only when it is whole."""

import time
from collections.abc import Callable, Iterator
from threading import Event, Thread

from trt3dad.errors import ScanError, Trt3dadError, confined_to_scan
from trt3dad.io.scans import READERS, is_scan_file, printable, read_scan
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.scan import Scan
from trt3dad.serve.sources.base import POLL_S, Frame
from trt3dad.serve.sources.listing import Entry, Listing, is_being_written, version_of

UNSIZED_SETTLE_S = 2.0
"""Tables and OBJ files do not declare their length, so half of one reads as well as the whole."""
PATIENCE_S = 5.0
"""How long a file that cannot be read may still be completed."""
HUNG_S = 60.0


class WatchedFolder:
    def __init__(self, listing: Listing, camera: Callable[[], AnyCamera | None], once: bool) -> None:
        """With `once`, the source ends when nothing is left to wait for."""
        self._listing, self._camera, self._once = listing, camera, once
        self._failure: Trt3dadError | None = None

    def frames(self) -> Iterator[Frame | None]:
        listing, closed = self._listing, Event()
        listing.look()
        self._failure = None
        # On a thread of its own, since a file may be written again while it waits behind others.
        Thread(target=self._watch, args=[closed], name="folder", daemon=True).start()
        try:
            while (waiting := listing.waiting()) or not self._once:
                pause_s = POLL_S / 5
                for entry in waiting:
                    if (scan := self._take(entry)) is not None:
                        pause_s = 0
                        late = entry.late and not self._once
                        yield Frame(str(entry.path), scan, entry.version.time, entry.appeared_s, late)
                        listing.finish(entry)
                if self._failure:
                    raise self._failure
                if time.perf_counter() - listing.looked_s > HUNG_S:
                    raise Trt3dadError(f"{listing.path} does not answer; check the server that shares it")
                yield None
                time.sleep(pause_s)
        finally:
            closed.set()

    def _watch(self, closed: Event) -> None:
        pause_s = POLL_S
        while not closed.wait(pause_s):
            started_s = time.thread_time()
            try:
                self._listing.look()
            except Trt3dadError as error:
                self._failure = error
            # A huge folder costs a tenth of a core at most.
            pause_s = max(POLL_S, 10 * (time.thread_time() - started_s))

    def _take(self, entry: Entry) -> Scan | ScanError | None:
        """None while the file has to wait."""
        path, quiet_s = entry.path, time.perf_counter() - entry.changed_s
        if entry.gone:
            return ScanError(
                f"{printable(path)} was replaced or removed before it could be judged; give each scan a name of its own"
            )
        unsized = READERS.get(path.suffix.lower()) in ("table", "obj")
        if entry.ending is None or (unsized and quiet_s < UNSIZED_SETTLE_S):
            return None
        if version_of(path) != entry.version or is_being_written(path):
            return None
        if self._listing.has_namesake(path) and not (self._listing.is_file or is_scan_file(path)):
            self._listing.finish(entry)  # a scan's photograph or notes
            return None
        if entry.unreadable and quiet_s < PATIENCE_S:
            return None
        scan: Scan | ScanError
        try:
            with confined_to_scan():
                scan = read_scan(path, self._camera())
        except ScanError as error:
            scan, entry.unreadable = error, True
        completes = isinstance(scan, ScanError) and quiet_s < PATIENCE_S
        return None if completes or version_of(path) != entry.version else scan
