"""Draws a result's picture when it is asked for, from its scan in memory or in the history."""

from contextlib import suppress

from trt3dad.errors import ScanError
from trt3dad.io.heatmap import render_heatmap
from trt3dad.io.scans import decode_scan
from trt3dad.runtime.result import Verdict
from trt3dad.runtime.scan import Scan
from trt3dad.serve.archive import find_record, read_scan_bytes
from trt3dad.serve.inbox import UnavailableError
from trt3dad.serve.pictures import as_jpeg
from trt3dad.serve.records import Record
from trt3dad.serve.settings import HistorySettings
from trt3dad.serve.station import Station
from trt3dad.serve.web.board import Board
from trt3dad.serve.web.pacer import Pacer

PICTURE_SIZE = (960, 640)
CACHED_PICTURES = 24


class Painter:
    def __init__(self, station: Station, board: Board, history: HistorySettings, live: Pacer, browsing: Pacer) -> None:
        self._station, self._board, self._history = station, board, history
        self._live, self._browsing = live, browsing
        self._pictures: dict[tuple[int, Verdict | None], bytes] = {}

    async def picture(self, record_id: int, live: bool) -> bytes | None:
        """A JPEG, if the result's scan is still to be had. A live one never waits, since it would be out of date."""
        recent = self._board.find(record_id)
        key = record_id, recent.verdict if recent else None  # a picture bears its verdict, and a pass can be withdrawn
        if jpeg := self._pictures.get(key):
            return jpeg
        held = self._board.held(record_id)
        pacer = self._live if live else self._browsing
        if live and pacer.wait_s:
            raise UnavailableError("the line is busy; ask for a later picture")

        def draw() -> bytes | None:
            if jpeg := self._pictures.get(key):  # another page asked first
                return jpeg
            found = (held.record, held.scan) if held and held.scan is not None else self._stored(record_id)
            return self._draw(*found) if found else None

        if jpeg := await pacer.run(draw):
            self._pictures = dict([*self._pictures.items(), (key, jpeg)][-CACHED_PICTURES:])
        return jpeg

    def _stored(self, record_id: int) -> tuple[Record, Scan] | None:
        folder = self._history.folder
        if not (self._history.enabled and (npz := read_scan_bytes(folder, record_id))):
            return None
        record = find_record(folder, record_id)
        return (record, decode_scan(npz, f"{record_id}.npz")) if record else None

    def _draw(self, record: Record, scan: Scan) -> bytes:
        """The verdict and the rings are the recorded ones. The colours come from the part type's present bank."""
        banks = self._station.banks
        part_type = next((part_type for part_type in banks.types if part_type.name == record.bank), None)
        if part_type and record.score is not None and record.point_scores is None:
            again = self._station.map_again(scan, part_type).result()
            record = record.model_copy(update={"point_scores": again.point_scores})
        if part_type and record.score is not None:
            with suppress(ScanError):  # the present bank may see another scene
                scan = part_type.bank.scene.isolate(scan)
        scene = (part_type or banks.active).bank.scene
        return as_jpeg(render_heatmap(scan, record, scene.unit, PICTURE_SIZE, sensor_side=scene.sensor_side))
