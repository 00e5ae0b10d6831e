"""A training run from start to end: checks, preparation, the loop, then scores and the report."""

import logging
import secrets
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.collect_env import collect_env_info
from detectron2.utils.events import EventStorage
from filelock import FileLock, Timeout

from casd.config import flatten
from casd.data import check
from casd.data.catalog import merge
from casd.data.dataset import Dataset, TaggedImage
from casd.data.loader import batch_indices, training_batches
from casd.data.mapper import MultiViewMapper
from casd.data.sample import Sample
from casd.data.views import main_view
from casd.engine import checkpoints, scoring
from casd.engine.checkpoints import Checkpoint
from casd.engine.distributed import Cluster, from_main
from casd.engine.features import FeatureStore
from casd.engine.hints import StageInputs
from casd.engine.logs import logging_to
from casd.engine.monitor import METRICS_FILE, Monitor
from casd.engine.predictor import Predictor
from casd.engine.preparation import data_fingerprint, fill_caches, prepare_hints
from casd.engine.scoring import Split
from casd.engine.trainer import Trainer
from casd.engine.validation import check_config
from casd.errors import InputError, listing
from casd.evaluation.thresholds import display_thresholds
from casd.files import write_text
from casd.modeling.meta_arch import WeaklySupervisedDetector
from casd.progress import progress
from casd.proposals.store import ProposalStore

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.yaml"
MAX_SCORED_IMAGES = 6000  # of the training set, for CorLoc and the display thresholds


def train(
    cfg: CfgNode,
    training: Sequence[Split],
    tests: Sequence[Split],
    cluster: Cluster,
    resume: bool = False,
    verbose: bool = False,
) -> None:
    """Refuse what cannot work, then train in every process."""
    check_config(cfg)
    cluster.check(cfg.MODEL.DEVICE)
    if cfg.SOLVER.IMS_PER_BATCH % cluster.size:
        raise InputError(
            f"SOLVER.IMS_PER_BATCH is {cfg.SOLVER.IMS_PER_BATCH}, "
            f"which {cluster.size} processes cannot share evenly."
        )
    if not training:
        raise InputError("DATASETS.TRAIN is empty.")
    dataset = merge([split.dataset for split in training])
    if not any(image.tags for image in dataset.images):
        raise InputError(f"{listing([split.name for split in training])}: no image has a tag to learn from.")
    tests = [split.with_classes(dataset.classes) for split in tests]
    with _claim(Path(cfg.OUTPUT_DIR), resume, cluster):
        cluster.run(partial(_train, cfg, dataset, training, tests, resume, verbose), cfg.MODEL.DEVICE)


@contextmanager
def _claim(folder: Path, resume: bool, cluster: Cluster) -> Iterator[None]:
    """Hold the run folder, so that no run overwrites another."""
    if cluster.machine_rank:
        yield
        return
    if folder.is_file():
        raise InputError(f"{folder} is a file, not a folder.")
    if not resume and checkpoints.latest(folder):
        raise InputError(
            f"{folder} already holds a run. Add --resume to go on with it, or give another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=2)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}.") from None
    with held:
        for leftover in folder.glob(".*.partial"):
            leftover.unlink(missing_ok=True)
        yield


def _train(
    cfg: CfgNode,
    dataset: Dataset,
    training: Sequence[Split],
    tests: Sequence[Split],
    resume: bool,
    verbose: bool,
) -> None:
    folder, cfg = Path(cfg.OUTPUT_DIR), cfg.clone()
    cfg.defrost()
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(dataset.classes)
    with logging_to(folder, verbose):
        data = data_fingerprint(dataset.images)
        resumed = from_main(
            lambda: checkpoints.read(folder) if resume and checkpoints.latest(folder) else None
        )
        if cfg.SEED < 0:
            cfg.SEED = (
                checkpoints.config_of(resumed).SEED
                if resumed
                else from_main(lambda: secrets.randbelow(2**31))
            )
        model = _starting_model(cfg, dataset.classes, resumed, data)
        if comm.is_main_process():
            write_text(folder / CONFIG_FILE, cfg.dump())
            logger.info(
                f"Environment:\n{collect_env_info()}\nConfig:\n{cfg.dump()}\nData:\n{check.summary(dataset)}"
            )
            for warning in check.warnings(dataset):
                logger.warning(warning)

        features = FeatureStore(model.backbone, cfg.MODEL.BACKBONE.CACHE_GB)
        proposals = ProposalStore(cfg, features, cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN)
        predictor = Predictor(cfg, model, dataset.classes, cache=features)
        for split in training:
            split.give_proposals(proposals, predictor.proposals)
        for split in tests:
            split.give_proposals(predictor.proposals)

        steps = range(resumed["iteration"] + 1 if resumed else 0, cfg.SOLVER.MAX_ITER)
        batches = _prepared_batches(cfg, model, dataset.images, proposals, data, steps)
        trainer = Trainer(cfg, model, {"classes": dataset.classes, "data": data})
        if resumed:
            trainer.optimizer.load_state_dict(resumed.pop("optimizer"))
        with (
            EventStorage(steps.start) as storage,
            closing(Monitor(folder, dataset.classes, steps, storage)) as monitor,
        ):

            def score_tests() -> None:
                for split in tests:
                    scores = scoring.score(predictor, split, scoring.results_folder(folder, split), verbose)
                    prefix = f"{split.name}/" if len(tests) > 1 else ""
                    storage.put_scalars(
                        **{f"{prefix}bbox/{key}": value for key, value in scores.items()},
                        smoothing_hint=False,
                    )

            with closing(batches):
                numbered = zip(steps, batches, strict=True)
                trainer.run(
                    numbered if verbose else progress(numbered, "Training", len(steps), "step"),
                    monitor,
                    score_tests,
                )

            seen = Split("training images", _seen_part(cfg, dataset))
            detections = predictor.detect(seen.dataset.images)
            predictor.thresholds = display_thresholds(seen.dataset.images, detections, len(dataset.classes))
            trainer.save(max(steps.start, steps.stop) - 1, thresholds=predictor.thresholds)
            scoring.publish(predictor, seen, detections, folder, verbose, folder / METRICS_FILE)
            storage.iter = max(steps.start, steps.stop)
            score_tests()
            monitor.flush()


def _starting_model(
    cfg: CfgNode, classes: list[str], resumed: Checkpoint | None, data: str
) -> WeaklySupervisedDetector:
    torch.manual_seed(cfg.SEED)
    if resumed is None:
        start = cfg.MODEL.WEIGHTS and checkpoints.read(Path(cfg.MODEL.WEIGHTS))
        return checkpoints.restore_model(cfg, start, classes) if start else build_model(cfg)
    model = checkpoints.restore_model(cfg, resumed, classes)
    if resumed["data"] != data:
        raise InputError(
            f"{resumed['path']} was trained on other photos or tags. Start a new run in another folder."
        )
    before = dict(flatten(checkpoints.config_of(resumed)))
    if changed := [key for key, value in flatten(CfgNode.load_cfg(cfg.dump())) if before.get(key) != value]:
        logger.warning(f"Resuming with other settings than before: {listing(changed)}")
    return model


def _prepared_batches(
    cfg: CfgNode,
    model: WeaklySupervisedDetector,
    images: Sequence[TaggedImage],
    proposals: ProposalStore,
    data: str,
    steps: range,
) -> Generator[list[Sample]]:
    """Run the preparation stages, and return the batches that they make possible."""
    mapper = MultiViewMapper(cfg, proposals.features.load)
    fill_caches(images, list(dict.fromkeys([main_view(cfg), *mapper.possible_views()])), proposals)
    draws = cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH
    hints = prepare_hints(cfg, StageInputs(model, images, main_view(cfg), proposals, cfg.SEED, draws), data)

    def make_sample(index: int, rng: np.random.Generator, done: float) -> Sample:
        return mapper(images[index], proposals.get(images[index]), hints[index], rng, done)

    # On a CPU, loading threads would only take cores from the model.
    workers = cfg.DATALOADER.NUM_WORKERS if model.device.type == "cuda" else 0
    return training_batches(make_sample, len(images), cfg.SOLVER.IMS_PER_BATCH, cfg.SEED, steps, workers)


def _seen_part(cfg: CfgNode, dataset: Dataset) -> Dataset:
    """The images that training saw first: all of them, unless the set is huge or the run very short."""
    count = min(len(dataset.images), MAX_SCORED_IMAGES, cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH)
    rows = sorted(batch_indices(cfg.SEED, 0, count, len(dataset.images)))
    objects = dataset.objects and [dataset.objects[row] for row in rows]
    return replace(dataset, images=[dataset.images[row] for row in rows], objects=objects)
