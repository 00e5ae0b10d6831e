"""Training steps, through `Trainer.step`."""

from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import count, repeat
from unittest.mock import patch

import numpy as np
import torch
from detectron2.config import CfgNode

from benchmarks.baseline import release_losses
from benchmarks.bench import TAGS, VOC_SIZE, Bench, quietly
from benchmarks.measure import operations, peak_memory, report, seconds
from casd.data.dataset import Dataset, Objects
from casd.data.loader import RecordMaker, training_batches
from casd.data.mapper import MultiViewMapper
from casd.data.records import Record
from casd.data.sample import Proposals
from casd.data.seeds import Seeds
from casd.engine.preparation import build_mapper, fill_caches
from casd.engine.trainer import Trainer
from casd.features import FeatureStore
from casd.modeling.meta_arch import WeaklySupervisedDetector
from casd.parallel import operator_threads
from casd.proposals.store import ProposalStore

PUBLISHED_OPERATIONS = 23.2e12  # in one such step of CASD's published code
LONG_STEP = 30  # seconds; such a step is timed once


def release(bench: Bench) -> None:
    """One step of casd_release_vgg16 at scales 576 and 864, with 800 proposals."""
    ours = _vgg_step(bench, "ours", "casd_release_vgg16")
    published = PUBLISHED_OPERATIONS / bench.rate(torch.float32)
    report("23.2 TFLOP at the float32 matrix rate", published, f"{published / ours:.2f}x ours")

    cfg = bench.config("casd_release_vgg16", INPUT__MIN_SIZE_TRAIN=(576, 864), MODEL__PRECISION="float32")
    model = bench.model(cfg)
    record = _vgg_record(bench, cfg, model)
    optimizer = torch.optim.SGD(model.parameters(), 1e-6, momentum=0.9, weight_decay=5e-4)

    def step() -> None:
        optimizer.zero_grad()
        torch.stack(list(release_losses(model, record).values())).sum().backward()
        optimizer.step()

    plain = seconds(step, repeats=bench.count(1, 7))  # on a CPU, too long for warming up to matter
    report("dense float32 baseline", plain, f"{plain / ours:.2f}x ours", peak_memory())


def casd(bench: Bench) -> None:
    """One step of casd_vgg16 at scales 576 and 864, with 800 proposals."""
    without = _vgg_step(
        bench, "without IW and LW", "casd_vgg16", MODEL__DISTILL__IW_WEIGHT=0.0, MODEL__DISTILL__LW_WEIGHT=0.0
    )
    whole = _vgg_step(bench, "with them", "casd_vgg16")
    report("IW and LW", whole - without, f"{1 - without / whole:.1%} of the step")


def casd_1200(bench: Bench) -> None:
    """One step of casd_vgg16 with every view at scale 1200."""
    _vgg_step(bench, "ours", "casd_vgg16", INPUT__MIN_SIZE_TRAIN=(1200, 1200))


def voc(bench: Bench) -> None:
    """One step of voc.yaml, with loading from a full cache."""
    step, steps = _voc_step(bench, "ours"), bench.config("voc").SOLVER.MAX_ITER
    report(f"its {steps} steps at that pace", steps * step, f"{steps * step / 60:.1f} minutes")


def photos(bench: Bench) -> None:
    """One step of photos.yaml, with loading from a full cache: on all cores, on one, and with 200 classes."""
    all_cores = _dense_step(bench, "ours")
    with operator_threads(1):
        one_core = _dense_step(bench, "on one core")
    report("the other cores save", one_core - all_cores, f"{one_core / all_cores:.2f}x")
    _dense_step(bench, "200 classes", MODEL__ROI_HEADS__NUM_CLASSES=200)


def more_classes(bench: Bench) -> None:
    """One step of voc.yaml with ten times the classes."""
    few, many = (_voc_step(bench, f"{n} classes", MODEL__ROI_HEADS__NUM_CLASSES=n) for n in (20, 200))
    report("the difference", many - few, f"{many / few:.2f}x the time")


def more_proposals(bench: Bench) -> None:
    """One step of voc.yaml with ten times the proposals."""
    base = bench.count(256, 256, quick=16)
    few, many = (_voc_step(bench, f"{n} proposals", PROPOSALS__PER_STEP=n) for n in (base, 10 * base))
    report("the difference", many - few, f"{many / few:.2f}x the time")


def random_boxes(number: int, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Sides from 4% to all of the photo's, with more small than large, as selective search gives."""
    sides = np.exp(rng.uniform(np.log(0.05), 0, (number, 1)) + rng.normal(0, 0.3, (number, 2))).clip(0.04, 1)
    corners = rng.random((number, 2)) * (1 - sides)
    return (np.concatenate([corners, corners + sides], 1) * (size * 2)).astype(np.float32)


def _vgg_record(bench: Bench, cfg: CfgNode, model: WeaklySupervisedDetector) -> Record:
    rng = np.random.default_rng(0)
    image = replace(bench.images(1)[0], width=VOC_SIZE[0], height=VOC_SIZE[1])  # views are resized to fit
    proposals = Proposals(random_boxes(bench.count(800, 800, quick=24), VOC_SIZE, rng))
    mapper = MultiViewMapper(cfg, FeatureStore(model.backbone, 0).load_onto_device, model.draw_proposals)
    return mapper(image, proposals, Seeds(), rng, 0.0)


def _vgg_step(bench: Bench, label: str, name: str, **changes: object) -> float:
    # Random weights must not diverge on the one sample.
    cfg = bench.config(name, **{"INPUT__MIN_SIZE_TRAIN": (576, 864), "SOLVER__BASE_LR": 1e-6} | changes)
    model = bench.model(cfg)
    batches = repeat([_vgg_record(bench, cfg, model)])
    return _time_steps(bench, label, cfg, model, batches, bench.count(1, 10, quick=1))


def _voc_step(bench: Bench, label: str, **changes: object) -> float:
    cfg = bench.config("voc", **changes)
    model, images = bench.model(cfg), bench.images(bench.count(8, 64))
    features = FeatureStore(model.backbone, cfg.MODEL.BACKBONE.CACHE_GB)
    mapper = MultiViewMapper(cfg, features.load_onto_device, model.draw_proposals)
    quietly(lambda: fill_caches(images, mapper.possible_views(), ProposalStore(cfg, features, 1000)))()

    def make_record(index: int, rng: np.random.Generator, _: float) -> Record:
        image = images[index]
        boxes = random_boxes(2 + max(600, cfg.PROPOSALS.PER_STEP), (image.width, image.height), rng)
        return mapper(
            image, Proposals(boxes[2:]), Seeds(boxes[:2], np.array(image.tags), np.ones(2)), rng, 0.5
        )

    return _time_loaded_steps(bench, label, cfg, model, make_record, len(images))


def _dense_step(bench: Bench, label: str, **changes: object) -> float:
    cfg = bench.config("photos", OUTPUT_DIR=str(bench.folder), MODEL__DENSE__MIN_PATCHES=900, **changes)
    model, images, rng = bench.model(cfg), bench.images(bench.count(16, 64)), np.random.default_rng(0)
    classes, is_difficult = np.array(TAGS * 3), np.zeros(3 * len(TAGS), bool)
    drawn = {
        image.path: Objects(
            random_boxes(len(classes), (image.width, image.height), rng), classes, is_difficult
        )
        for image in images
    }
    dataset = Dataset(list(map(str, range(cfg.MODEL.ROI_HEADS.NUM_CLASSES))), images)
    mapper = build_mapper(cfg, model, dataset, drawn)
    quietly(mapper.prepare)()
    return _time_loaded_steps(bench, label, cfg, model, mapper.record, len(images))


def _time_loaded_steps(
    bench: Bench, label: str, cfg: CfgNode, model: WeaklySupervisedDetector, make: RecordMaker, images: int
) -> float:
    workers = cfg.DATALOADER.NUM_WORKERS if model.device.type == "cuda" else 0
    batches = training_batches(make, range(images), cfg.SOLVER.IMS_PER_BATCH, 0, range(10**6), workers)
    with closing(batches):
        return _time_steps(bench, label, cfg, model, batches, bench.count(10, 40, quick=1))


def _time_steps(
    bench: Bench,
    label: str,
    cfg: CfgNode,
    model: WeaklySupervisedDetector,
    batches: Iterator[list[Record]],
    in_a_row: int,
) -> float:
    """Steps are timed `in_a_row`, because in training the host runs ahead of the GPU."""
    trainer, numbers = Trainer(cfg, model, {}), count()
    dtype = model.backbone.dtype
    rate = bench.rate(dtype)
    peak_memory()  # forgets the GPU's peak from setting up

    def run(steps: int) -> None:
        for _ in range(steps):
            trainer.step(next(numbers), next(batches))

    with patch.object(trainer.threads.pool, "map", map) if trainer.threads else nullcontext():
        counted = operations(lambda: run(1))  # it sees only this thread. It also warms up.
    is_long = counted / rate > LONG_STEP
    time = seconds(lambda: run(in_a_row), repeats=1 if is_long else bench.count(3, 5, quick=1)) / in_a_row
    memory = peak_memory()
    floor = f"floor {1000 * counted / rate:.1f} ms ({counted / 1e12:.3f} TFLOP at {rate / 1e12:.3f} a second)"
    report(f"{label} ({str(dtype).removeprefix('torch.')})", time, floor, memory)
    return time
