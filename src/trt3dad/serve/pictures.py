"""Each part type's picture. The history gets a copy, so that a report can place defects on it without the bank."""

import io
import json
import threading

import numpy as np
from PIL import Image

from trt3dad.io.picture import Picture, draw_part
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.serve.banks import Banks
from trt3dad.serve.history import Recorder
from trt3dad.serve.records import Judged


class PartPictures:
    def __init__(self, banks: Banks, recorder: Recorder | None) -> None:
        self._banks, self._recorder = banks, recorder
        self._last: tuple[str, Picture] | None = None
        self._stored: set[str] = set()
        self._drawing: threading.Thread | None = None

    def picture(self, bank_id: str, drawing: Drawing) -> Picture:
        if not (last := self._last) or last[0] != bank_id:
            last = self._last = bank_id, draw_part(drawing, labels=False)
        return last[1]

    def publish(self, judged: Judged) -> None:
        """A version's picture is stored with its first defect."""
        bank_id = judged.record.bank_id
        if self._recorder and judged.record.defects and bank_id not in self._stored:
            self._stored.add(bank_id)
            for part_type in self._banks.types:
                if part_type.bank_id == bank_id and (drawing := part_type.bank.drawing):
                    self._drawing = threading.Thread(target=self._store, args=(self._recorder, bank_id, drawing))
                    self._drawing.start()

    def close(self) -> None:
        if self._drawing:
            self._drawing.join()

    def _store(self, recorder: Recorder, bank_id: str, drawing: Drawing) -> None:
        picture = self.picture(bank_id, drawing)
        T_picture_template = np.linalg.solve(picture.T_drawing_picture, drawing.T_drawing_template)
        size = picture.image.size
        projection = {"aspect": size[0] / size[1], "matrix": (T_picture_template[:2] / np.c_[list(size)]).tolist()}
        values = bank_id, drawing.template, as_jpeg(picture.image.reduce(2)), json.dumps(projection)
        recorder.write("REPLACE INTO pictures VALUES (?, ?, ?, ?)", values)


def as_jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()
