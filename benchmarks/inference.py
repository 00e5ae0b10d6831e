"""Whatever runs the frozen backbone over photos: the cache, proposals and `casd predict`."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.bench import Bench, quietly
from benchmarks.measure import matrix_rate, operations, peak_memory, report, seconds
from casd import cli
from casd.data.dataset import TaggedImage
from casd.data.mapper import MultiViewMapper
from casd.data.views import View, inference_views, main_view, photo_of
from casd.engine.preparation import fill_caches
from casd.engine.trainer import Trainer
from casd.features import FeatureStore
from casd.parallel import spread
from casd.proposals.grouping import grouped_proposals
from casd.proposals.selective_search import selective_search
from casd.proposals.store import ProposalStore


def cache(bench: Bench) -> None:
    """Filling the cache with the training views' features and the proposals, from JPEGs. Per photo."""
    cfg = bench.config("voc")
    model = bench.model(cfg)
    features = FeatureStore(model.backbone, cfg.MODEL.BACKBONE.CACHE_GB)
    views = MultiViewMapper(cfg, features.load, model.draw_proposals).possible_views()
    store = ProposalStore(cfg, features, 4000)
    warm_up, images = bench.images(bench.count(2, 64)), bench.images(bench.count(40, 600))
    quietly(partial(fill_caches, warm_up, views, store))()
    ours = seconds(quietly(partial(fill_caches, images, views, store))) / len(images)
    report(f"ours, {len(views)} views", ours, f"{1 / ours:.1f} photos a second", peak_memory())
    _bare_passes(bench, features, images, views, ours)


def predict(bench: Bench) -> None:
    """`casd predict --no-pictures` on a folder with voc.yaml, after Python's imports. Per photo."""
    cfg, images = bench.config("voc"), bench.images(bench.count(40, 1000, quick=12))
    ours = _time_predicting(bench, _saved_run(bench), images)
    _bare_passes(bench, FeatureStore(bench.model(cfg).backbone, 0), images, inference_views(cfg), ours)


def predict_photos(bench: Bench) -> None:
    """The same with photos.yaml, at the smallest and the largest view that a run can choose."""
    dense, images = bench.config("photos").MODEL.DENSE, bench.images(bench.count(40, 1000, quick=12))
    for patches in dense.MIN_PATCHES, dense.MAX_PATCHES:
        print(f"  {patches} patches")
        _time_predicting(bench, _saved_run(bench, "photos", MODEL__DENSE__MIN_PATCHES=patches), images)


def onnx_file(bench: Bench) -> None:
    """The exported photos.yaml in onnxruntime on the CPU, at both views, from decoded pixels. Per photo."""
    dense, images = bench.config("photos").MODEL.DENSE, bench.images(bench.count(12, 12))
    for patches in dense.MIN_PATCHES, dense.MAX_PATCHES:
        _time_onnx(bench, patches, images)


def _time_onnx(bench: Bench, patches: int, images: Sequence[TaggedImage]) -> None:
    plain = {"MODEL__DEVICE": "cpu", "MODEL__PRECISION": "float32", "MODEL__FROZEN_INT8": False}
    settings = plain | {"MODEL__DENSE__MIN_PATCHES": patches}
    model, path = bench.model(bench.config("photos", **settings)).eval(), bench.folder / f"{patches}.onnx"
    with sdpa_kernel(SDPBackend.MATH):  # whose products are counted
        counted = operations(lambda: model(list(map(model.test_record, images)))) / len(images)
    rate = matrix_rate(model.device, torch.float32, bench.count(3072, 3072, quick=256))
    quietly(partial(cli.main, ["export", str(_saved_run(bench, "photos", **settings)), "--out", str(path)]))()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    photos = [{"image": np.array(photo_of(image))} for image in images]
    ours = seconds(lambda: [session.run(None, photo) for photo in photos], repeats=3) / len(images)
    report(
        f"{patches} patches", ours, f"floor {1000 * counted / rate:.1f} ms", f"{ours * rate / counted:.2f}x"
    )


def _time_predicting(bench: Bench, run: Path, images: Sequence[TaggedImage]) -> float:
    _predict(run, bench.images(bench.count(2, 64)))
    one, whole = _predict(run, images[:1]), _predict(run, images)
    report(f"ours, {len(images)} photos", whole / len(images), f"{len(images) / whole:.1f} photos a second")
    ours = (whole - one) / (len(images) - 1)
    report("without loading the model", ours, f"{1 / ours:.1f} photos a second", peak_memory())
    return ours


def more_images(bench: Bench) -> None:
    """`casd predict --no-pictures` on ten times the photos."""
    run, base = _saved_run(bench), bench.count(10, 200)
    _predict(run, bench.images(bench.count(2, 64)))
    few = _predict(run, bench.images(base))
    report(f"{base} photos", few, peak_memory())
    many = _predict(run, bench.images(10 * base))
    report(f"{10 * base} photos", many, f"{many / few:.2f}x the time", peak_memory())


def proposals(bench: Bench) -> None:
    """Proposals, given the features or the pixels. Per photo, on one thread."""
    cfg, images = bench.config("voc"), bench.images(bench.count(12, 12))
    backbone = bench.model(cfg).backbone
    views = FeatureStore(backbone, 0).compute(images, [main_view(cfg)])
    tokens = [backbone.descriptors(view.frozen()) for (view,) in views]
    photos = [np.asarray(photo_of(image)) for image in images]
    grouped_proposals(tokens[0])
    ours = seconds(lambda: list(map(grouped_proposals, tokens)), repeats=3) / len(images)
    report("grouping", ours, peak_memory())
    search = seconds(lambda: list(map(selective_search, photos))) / len(images)
    report("OpenCV's fast selective search", search, f"{search / ours:.1f}x ours")


def start(bench: Bench) -> None:
    """A new process, from start to exit."""
    run, (image,) = _saved_run(bench), bench.images(1)
    commands = {
        "bare Python": ["-c", ""],
        "casd --help": ["-m", "casd.cli", "--help"],
        "importing PyTorch": ["-c", "import torch"],
        "casd predict, one photo": ["-m", "casd.cli", *_predict_command(run, image.path)],
    }
    for label, arguments in commands.items():
        launch = partial(_launch, [sys.executable, *arguments])
        report(label, seconds(launch, repeats=bench.count(3, 3, quick=1)))


def _launch(command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr)


def _saved_run(bench: Bench, name: str = "voc", **changes: object) -> Path:
    """A run folder whose heads are untrained, which costs inference nothing."""
    cfg = bench.config(name, OUTPUT_DIR=tempfile.mkdtemp(dir=bench.folder), **changes)
    classes = [f"class {c}" for c in range(cfg.MODEL.ROI_HEADS.NUM_CLASSES)]
    Trainer(cfg, bench.model(cfg), {"classes": classes}).save(cfg.SOLVER.MAX_ITER - 1)
    return Path(cfg.OUTPUT_DIR)


def _predict_command(run: Path, photos: Path) -> list[str]:
    return ["predict", str(run), str(photos), "--out", str(run / "found"), "--no-pictures"]


def _predict(run: Path, images: Sequence[TaggedImage]) -> float:
    photos = images[0].path if len(images) == 1 else images[0].path.parent
    return seconds(quietly(partial(cli.main, _predict_command(run, photos))))


def _bare_passes(
    bench: Bench, store: FeatureStore, images: Sequence[TaggedImage], views: Sequence[View], ours: float
) -> None:
    """The backbone alone, on pixels that are on the device already, by the faster way to use the cores."""
    uncached, images = FeatureStore(store.backbone, 0), images[: bench.count(20, 300)]
    batches = [
        [store.backbone.send(view.data) for image in batch for view in uncached.load(image, views)]
        for batch in batched(images, store.backbone.images_per_pass(views), strict=False)
    ]

    def forward(pixels: list[torch.Tensor]) -> int:
        return len(store.backbone.frozen_maps(pixels))

    ways = [lambda: sum(map(forward, batches)), lambda: sum(spread(forward, batches))]
    bare = min(seconds(way, repeats=bench.count(1, 3)) for way in ways) / len(images)
    counted = operations(partial(forward, batches[0])) * len(views) / len(batches[0])
    floor = f"floor {1000 * counted / bench.rate(store.backbone.dtype):.1f} ms"
    report("bare backbone passes", bare, f"ours takes {ours / bare:.2f}x", floor)
