"""Reading and writing videos a frame at a time, through OpenCV."""

import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from casd.errors import Failure, InputError
from casd.limits import MAX_PIXELS

COUNTED_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi")  # their headers give the number of frames
VIDEO_SUFFIXES = (*COUNTED_SUFFIXES, ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".3gp")
USUAL_RATE = 25.0  # frames a second, where the file states none


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


class VideoReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._capture = capture = cv2.VideoCapture(str(path.absolute()))
        if not capture.isOpened():
            raise InputError(f"{path}: damaged, or not a video that OpenCV can read")
        if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
            raise InputError(f"{path}: more than the limit of {MAX_PIXELS:,} pixels; scale it down")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self._next = capture.read()[1]
        if self._next is None:
            raise InputError(f"{path}: holds no frame that OpenCV can read")
        self.size = self._next.shape[1], self._next.shape[0]
        rate = capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < math.inf else USUAL_RATE
        self.stated_frames = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self.frames_read = 0

    def frames(self) -> Iterator[tuple[float, Image.Image]]:
        """Each frame's time in seconds, and its upright picture."""
        while self._next is not None:
            self.frames_read += 1
            seconds = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield seconds, Image.fromarray(cv2.cvtColor(self._next, cv2.COLOR_BGR2RGB))
            self._next = self._capture.read()[1]
        self._capture.release()

    @property
    def cut_short(self) -> bool:
        # Trimming can leave a few frames in a file that are counted and not shown.
        return self.path.suffix.lower() in COUNTED_SUFFIXES and self.frames_read < 0.9 * self.stated_frames


class VideoWriter:
    """Writes MPEG-4, the one codec that every build of OpenCV has."""

    def __init__(self, path: Path, rate: float, size: tuple[int, int]) -> None:
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        self._writer = cv2.VideoWriter(str(path.absolute()), codec, round(rate, 2), size)
        if not self._writer.isOpened():
            raise Failure(f"OpenCV cannot write a video in {path.parent}. Add --no-pictures.")

    def write(self, picture: Image.Image) -> None:
        self._writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()
