"""Running a trained detector on photos."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image

from casd.data.dataset import Detections, TaggedImage
from casd.data.images import image_size, read_image, upright_rgb
from casd.data.records import Record, as_detections
from casd.data.views import LoadedImage
from casd.engine import checkpoints
from casd.errors import InputError
from casd.evaluation.thresholds import DEFAULT_THRESHOLD
from casd.modeling.detector import Detector
from casd.parallel import gpu_turn, spread

Photo = str | Path | bytes | Image.Image | np.ndarray
RecordMaker = Callable[[Sequence[TaggedImage]], list[Record]]


class Predictor:
    """
    Attributes:
        classes: the names that `pred_classes` index.
        thresholds: for each class, the score from which a detection is worth showing.
        about: the checkpoint's plain entries.
    """

    def __init__(self, cfg: CfgNode, model: Detector, about: dict[str, Any]) -> None:
        self.cfg = cfg
        self.model = model
        self.about = about
        self.classes: list[str] = about["classes"]

    @property
    def thresholds(self) -> list[float]:
        return self.about.get("thresholds") or [DEFAULT_THRESHOLD] * len(self.classes)  # if it is unfinished

    @property
    def trained_on(self) -> frozenset[str] | None:
        """The content keys of the training photos, if the checkpoint has them."""
        return frozenset(self.about["photos"]) if "photos" in self.about else None

    @property
    def verdicts(self) -> list[Any]:
        return self.about.get("verdicts", [])

    @classmethod
    def load(cls, run: Path, device: str | torch.device | None = None, size: int | None = None) -> Self:
        """With `size`, a photo is seen once, with that many pixels on its short side."""
        checkpoint = checkpoints.read(run)
        cfg = checkpoints.config_of(checkpoint)
        if device is not None:
            cfg.MODEL.DEVICE = str(device)
        if size is not None:
            _set_test_size(cfg, size)
        return cls.restore(cfg, checkpoint)

    @classmethod
    def restore(cls, cfg: CfgNode, checkpoint: checkpoints.Checkpoint) -> Self:
        """A checkpoint's detector, with the test settings of `cfg`."""
        about = {key: value for key, value in checkpoint.items() if key not in ("model", "optimizer")}
        return cls(cfg, checkpoints.restore_model(cfg, checkpoint, checkpoint["classes"]), about)

    @overload
    def __call__(self, photos: Photo) -> Instances: ...
    @overload
    def __call__(self, photos: list[Any] | tuple[Any, ...]) -> list[Instances]: ...

    def __call__(self, photos: Photo | list[Any] | tuple[Any, ...]) -> Instances | list[Instances]:
        """The best detections in a photo, or in each of a list.

        A photo is a path, a file's bytes, a PIL image, or a uint8 BGR array such as `cv2.imread` gives.
        """
        if not isinstance(photos, list | tuple):
            return self._instances([self.model.test_record(_as_image(photos))])[0]

        def work(batch: Sequence[Photo]) -> list[Instances]:
            return self._instances(self._records([_as_image(photo) for photo in batch]))

        return [found for batch in spread(work, self._batches(photos)) for found in batch]

    def stream(
        self, images: Iterable[TaggedImage], only_tagged: bool = False, records: RecordMaker | None = None
    ) -> Iterator[Detections | InputError]:
        """For each image in turn, its detections or the reason that it cannot be read.

        It reads only a little ahead, so `images` may be of any length. `records` can supply cached features.
        """
        make_records = records or self._records

        def attempt(batch: Sequence[TaggedImage]) -> Sequence[Detections | InputError]:
            try:
                inputs = [record | {"only_tagged": only_tagged} for record in make_records(batch)]
                return [as_detections(found) for found in self._instances(inputs)]
            except InputError as error:
                return [error] if len(batch) == 1 else [attempt([image])[0] for image in batch]

        return (found for batch in spread(attempt, self._batches(images)) for found in batch)

    def _batches(self, items: Iterable[Any]) -> Iterator[Sequence[Any]]:
        return batched(items, self.model.images_per_test_pass, strict=False)

    def _records(self, images: Sequence[TaggedImage]) -> list[Record]:
        return [self.model.test_record(image) for image in images]

    @torch.no_grad()
    def _instances(self, records: Sequence[Record]) -> list[Instances]:
        if self.model.training:
            self.model.eval()
        with gpu_turn(self.model.device):
            return [output["instances"].to("cpu") for output in self.model(records)]


def _set_test_size(cfg: CfgNode, size: int) -> None:
    if size < 1:
        raise InputError(f"The size must be at least 1 pixel, not {size}.")
    cfg.INPUT.MAX_SIZE_TEST = round(cfg.INPUT.MAX_SIZE_TEST * size / cfg.INPUT.MIN_SIZE_TEST)
    cfg.INPUT.MIN_SIZE_TEST = size
    cfg.TEST.AUG.ENABLED = cfg.MODEL.DENSE.VIEW_FROM_SEEDS = False


class _Upload(io.BytesIO):
    def __str__(self) -> str:
        return "The photo's bytes"  # where a message would name a file


def _as_image(photo: Photo) -> TaggedImage:
    if isinstance(photo, str | Path):
        return TaggedImage(Path(photo).name, Path(photo), *image_size(Path(photo)))
    if isinstance(photo, bytes):
        picture = read_image(_Upload(photo))
    elif isinstance(photo, Image.Image):
        picture = upright_rgb(photo)
    elif not isinstance(photo, np.ndarray):
        raise InputError(
            f"A photo must be a path, bytes, a PIL image or an array, not {type(photo).__name__}."
        )
    elif photo.dtype != np.uint8 or photo.ndim != 3 or photo.shape[2] != 3:
        raise InputError(
            f"An image array must be uint8 (height, width, 3) BGR, not {photo.dtype} {photo.shape}."
        )
    else:
        picture = Image.fromarray(photo[:, :, ::-1])
    return LoadedImage("", Path(), *picture.size, photo=picture)
