"""What every case is given: configs, models and photos, at full size or shrunk."""

import io
import os
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from PIL import Image

from benchmarks.measure import Work, matrix_rate
from casd.config import read_config
from casd.data.dataset import TaggedImage
from casd.data.images import find_images, image_size
from casd.data.scenes import generate_scenes
from casd.modeling.meta_arch import WeaklySupervisedDetector

VOC_SIZE = 500, 375
TAGS = 3, 14
SHRUNK: dict[str, dict[str, float]] = {
    "ViTBackbone": {"embed_dim": 24, "depth": 2, "num_heads": 2, "img_size": 56},
    "VGGBackbone": {"mlp_ratio": 0.004},
}
QUICK = {"INPUT.MIN_SIZE_TRAIN": (56, 42), "INPUT.MIN_SIZE_TEST": 56, "TEST.AUG.MIN_SIZES": (56,)}
QUICK_RUN = {"MODEL.BACKBONE.PRETRAINED": "", "LABELLER.NAME": "ClassMapLabeller", "SOLVER.MAX_ITER": 2}


@dataclass
class Bench:
    folder: Path  # deleted after the case
    photo_folder: Path | None
    settings: Sequence[str]
    quick: bool

    @cached_property
    def device(self) -> torch.device:
        return torch.device(self.config("voc").MODEL.DEVICE)

    def count(self, cpu: int, gpu: int, quick: int = 2) -> int:
        return quick if self.quick else gpu if self.device.type == "cuda" else cpu

    def hardware(self) -> str:
        name = torch.cuda.get_device_name() if self.device.type == "cuda" else "CPU"
        return f"{name}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}"

    def rate(self, dtype: torch.dtype) -> float:
        return matrix_rate(self.device, dtype, self.count(3072, 8192, quick=256))

    def config(self, name: str, **changes: object) -> CfgNode:
        """`changes` are config keys with `__` for each dot."""
        cfg = read_config(name, self.settings)
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = 20
        for key, value in (changes | (QUICK if self.quick else {})).items():
            cfg.merge_from_list([key.replace("__", "."), value])
        backbone = cfg.MODEL.BACKBONE
        if self.quick:
            backbone.ARGS.update(SHRUNK[backbone.NAME])
        if self.quick or backbone.NAME == "VGGBackbone":
            backbone.PRETRAINED = ""
        return cfg

    def model(self, cfg: CfgNode) -> WeaklySupervisedDetector:
        torch.manual_seed(0)
        model = build_model(cfg)
        if cfg.MODEL.BACKBONE.NAME == "VGGBackbone":  # activations near 1, as pretrained weights give
            for weight in model.backbone.parameters():
                if weight.ndim > 1:
                    torch.nn.init.kaiming_normal_(weight)
        return model

    def images(self, count: int) -> list[TaggedImage]:
        """Tagged photos in a new folder. Where they repeat, their bytes differ, so no cache can tell."""
        folder, images = Path(tempfile.mkdtemp(dir=self.folder)), []
        for number in range(count):
            source = self._sources[number % len(self._sources)]
            path = folder / f"{number:05}{source.suffix}"
            path.write_bytes(source.read_bytes() + os.urandom(8))
            images.append(TaggedImage(path.name, path, *image_size(path), TAGS))
        return images

    def table(self, count: int, num_classes: int = 20, size: tuple[int, int] | None = None) -> Path:
        """A table of made-up tags, in a new folder of photos."""
        images = self.images(count)
        if size:
            for image in images:
                Image.open(image.path).convert("RGB").resize(size).save(image.path, quality=90)
        rows = (f"{image.name},class {row % num_classes}\n" for row, image in enumerate(images))
        path = images[0].path.with_name("tags.csv")
        path.write_text("image,tags\n" + "".join(rows))
        return path

    def train_arguments(self, table: Path, run: str, **changes: object) -> list[object]:
        """Of `casd train` with photos.yaml. `changes` are as for `config`."""
        if self.quick:
            backbone = {f"MODEL.BACKBONE.ARGS.{key}": value for key, value in SHRUNK["ViTBackbone"].items()}
            changes = changes | backbone | QUICK_RUN
        pairs = [word for key, value in changes.items() for word in (key.replace("__", "."), value)]
        return ["train", table, "--out", self.folder / run, *self.settings, *pairs]

    @cached_property
    def _sources(self) -> list[Path]:
        if self.photo_folder:
            return [path for _, path in find_images([self.photo_folder])]
        paths = sorted(generate_scenes(self.folder / "scenes", self.count(24, 24), 0).parent.glob("*.jpg"))
        for path in paths:
            Image.open(path).resize(VOC_SIZE).save(path, quality=90)
        return paths


def quietly(work: Work) -> Work:
    """Without its messages and progress bars, unless it fails."""

    def run() -> object:
        output = io.StringIO()
        try:
            with redirect_stdout(output), redirect_stderr(output):
                return work()
        except BaseException:
            print(output.getvalue())
            raise

    return run
