"""Running a trained detector on photos."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from PIL import Image

from casd.data.dataset import Detections, TaggedImage
from casd.data.images import image_size, upright_rgb
from casd.data.sample import Sample
from casd.data.views import LoadedImage, arrange, inference_views, training_scales
from casd.engine import checkpoints
from casd.engine.distributed import share
from casd.engine.features import FeatureStore
from casd.errors import InputError
from casd.evaluation.thresholds import DEFAULT_THRESHOLD
from casd.modeling.explanations import explain
from casd.modeling.meta_arch import WeaklySupervisedDetector
from casd.parallel import spread
from casd.progress import progress
from casd.proposals.store import ProposalStore


class Predictor:
    """
    Attributes:
        classes: the names that `pred_classes` index.
        thresholds: for each class, the score from which a detection is worth showing.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: WeaklySupervisedDetector,
        classes: list[str],
        thresholds: list[float] | None = None,
        cache: FeatureStore | None = None,
    ) -> None:
        self.model = model
        self.classes = classes
        self.thresholds = thresholds or [DEFAULT_THRESHOLD] * len(classes)  # an unfinished run has none
        self.views = inference_views(cfg)
        self.training_views = arrange(cfg.INPUT.VIEWS, training_scales(cfg))
        self.features = cache or FeatureStore(model.backbone, budget_gb=0)
        limit = cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST
        self.proposals = ProposalStore(cfg, self.features, limit, cached=cache is not None)

    @classmethod
    def load(cls, run: Path, cached: bool = False) -> Self:
        """`cached` suits data sets, which are met again; photos seen once would only fill the disk."""
        checkpoint = checkpoints.read(run)
        cfg, classes = checkpoints.config_of(checkpoint), checkpoint["classes"]
        model = checkpoints.restore_model(cfg, checkpoint, classes)
        cache = FeatureStore(model.backbone, cfg.MODEL.BACKBONE.CACHE_GB) if cached else None
        return cls(cfg, model, classes, checkpoint.get("thresholds"), cache)

    def __call__(self, image: str | Path | Image.Image | np.ndarray) -> Instances:
        """The best detections in a file, a PIL image, or a uint8 BGR array such as `cv2.imread` gives."""
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
                raise InputError(
                    f"An image array must be uint8 (height, width, 3) BGR, not {image.dtype} {image.shape}."
                )
            image = Image.fromarray(image[:, :, ::-1])
        if isinstance(image, Image.Image):
            photo = upright_rgb(image)
            tagged: TaggedImage = LoadedImage("", Path(), *photo.size, photo=photo)
        else:
            tagged = TaggedImage(Path(image).name, Path(image), *image_size(Path(image)))
        (found,) = self.model.eval().detect(self._samples([tagged]))
        return Instances(
            (tagged.height, tagged.width),
            pred_boxes=Boxes(torch.from_numpy(found.boxes)),
            scores=torch.from_numpy(found.scores),
            pred_classes=torch.from_numpy(found.classes),
        )

    def detect(self, images: Sequence[TaggedImage], only_tagged: bool = False) -> list[Detections]:
        """Detections for each image, with the work shared among the processes."""

        def work(part: Sequence[TaggedImage]) -> Iterator[Detections]:
            for found in self.detect_each(part, only_tagged):
                if isinstance(found, InputError):
                    raise found
                yield found

        self.features.reserve(images, self.views)
        return share(work, images)

    def detect_each(
        self, images: Sequence[TaggedImage], only_tagged: bool = False
    ) -> Iterable[Detections | InputError]:
        """For each image in turn, its detections or the reason that it cannot be read."""

        def attempt(batch: Sequence[TaggedImage]) -> Sequence[Detections | InputError]:
            try:
                return self.model.detect(self._samples(batch), only_tagged)
            except InputError as error:
                return [error] if len(batch) == 1 else [attempt([image])[0] for image in batch]

        self.model.eval()
        batches = spread(attempt, self.features.batches(images, self.views))
        return progress((found for batch in batches for found in batch), "Detecting", len(images))

    def explain(self, image: TaggedImage, label: int) -> dict[str, np.ndarray]:
        """Captioned maps in [0, 1] over the photo: the class map, and the attention that is distilled."""
        views = self.features.compute([image], self.training_views)[0]
        return explain(self.model.eval(), views, label)

    def _samples(self, images: Sequence[TaggedImage]) -> list[Sample]:
        inputs = self.features.compute(images, self.views)
        return [
            Sample(image, views, self.proposals.get(image, views))
            for image, views in zip(images, inputs, strict=True)
        ]
