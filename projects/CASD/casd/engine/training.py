"""A training run from start to end: checks, preparation, the loop, then scores and the report."""

import logging
import secrets
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.collect_env import collect_env_info
from detectron2.utils.events import EventStorage, get_event_storage

from casd.config import flatten
from casd.data import check
from casd.data.catalog import merge
from casd.data.dataset import Dataset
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
from casd.engine.monitor import Monitor
from casd.engine.predictor import Predictor
from casd.engine.preparation import data_fingerprint, fill_caches, prepare_hints
from casd.engine.run_folder import METRICS_FILE, claim, save_config
from casd.engine.scoring import Split
from casd.engine.trainer import Trainer
from casd.engine.validation import check_config
from casd.errors import InputError, listing
from casd.evaluation.thresholds import display_thresholds
from casd.modeling.meta_arch import WeaklySupervisedDetector
from casd.progress import progress
from casd.proposals.store import ProposalStore

logger = logging.getLogger(__name__)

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
            f"which {cluster.size} processes cannot share evenly. Set it to a multiple of {cluster.size}."
        )
    if not training:
        raise InputError("DATASETS.TRAIN is empty.")
    dataset = merge([split.dataset for split in training])
    if not any(image.tags for image in dataset.images):
        raise InputError(f"{listing([split.name for split in training])}: no image has a tag to learn from.")
    tests = [split.with_classes(dataset.classes) for split in tests]
    for split in tests:
        scoring.check_test(cfg, split, scoring.results_folder(Path(cfg.OUTPUT_DIR), split))
    job = partial(_train, cfg, dataset, training, tests, resume, verbose)
    with nullcontext() if cluster.machine_rank else claim(Path(cfg.OUTPUT_DIR), resume):
        cluster.run(job, cfg.MODEL.DEVICE)


def _train(
    cfg: CfgNode,
    dataset: Dataset,
    training: Sequence[Split],
    tests: Sequence[Split],
    resume: bool,
    verbose: bool,
) -> None:
    with logging_to(Path(cfg.OUTPUT_DIR), verbose):
        run = Run(cfg, dataset, tests, resume, verbose)
        for split in training:
            split.give_proposals(run.proposals, run.predictor.proposals)
        for split in tests:
            split.give_proposals(run.predictor.proposals)
        batches = run.prepare()
        with (
            EventStorage(run.steps.start) as storage,
            closing(Monitor(run.folder, dataset.classes, run.steps, storage)) as monitor,
        ):
            run.train(batches, monitor)
            storage.iter = run.steps.stop
            run.score_training_images()
            run.score_tests()
            monitor.flush()


class Run:
    """One process's part in a run."""

    def __init__(
        self, cfg: CfgNode, dataset: Dataset, tests: Sequence[Split], resume: bool, verbose: bool
    ) -> None:
        self.dataset, self.tests, self.verbose = dataset, tests, verbose
        self.folder = folder = Path(cfg.OUTPUT_DIR)
        self.data = data_fingerprint(dataset.images)
        resumed = from_main(
            lambda: checkpoints.read(folder) if resume and checkpoints.latest(folder) else None
        )

        self.cfg = cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(dataset.classes)
        if cfg.SEED < 0:
            cfg.SEED = checkpoints.config_of(resumed).SEED if resumed else from_main(_random_seed)
        self.model = self._resumed_model(resumed) if resumed else self._new_model()
        self.trainer = Trainer(cfg, self.model, {"classes": dataset.classes, "data": self.data})
        if resumed:
            self.trainer.optimizer.load_state_dict(resumed["optimizer"])
        self.steps = range(resumed["iteration"] + 1 if resumed else 0, cfg.SOLVER.MAX_ITER)

        features = FeatureStore(self.model.backbone, cfg.MODEL.BACKBONE.CACHE_GB)
        self.proposals = ProposalStore(cfg, features, cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN)
        self.predictor = Predictor(cfg, self.model, dataset.classes, cache=features)
        if comm.is_main_process():
            save_config(folder, cfg.dump())
            logger.info(f"Environment:\n{collect_env_info()}\nConfig:\n{cfg.dump()}")
            logger.info(f"Data:\n{check.summary(dataset)}")
            for warning in check.warnings(dataset):
                logger.warning(warning)

    def _new_model(self) -> WeaklySupervisedDetector:
        torch.manual_seed(self.cfg.SEED)
        if not self.cfg.MODEL.WEIGHTS:
            return build_model(self.cfg)
        start = checkpoints.read(Path(self.cfg.MODEL.WEIGHTS))
        return checkpoints.restore_model(self.cfg, start, self.dataset.classes)

    def _resumed_model(self, resumed: Checkpoint) -> WeaklySupervisedDetector:
        path, done = resumed["path"], resumed["iteration"] + 1
        model = checkpoints.restore_model(self.cfg, resumed, self.dataset.classes)
        if resumed["data"] != self.data:
            raise InputError(f"{path} was trained on other photos or tags. Start a run in another folder.")
        if done > self.cfg.SOLVER.MAX_ITER:
            raise InputError(f"{path} has had {done} steps, which is more than SOLVER.MAX_ITER.")
        before, now = dict(flatten(checkpoints.config_of(resumed))), CfgNode.load_cfg(self.cfg.dump())
        if changed := [key for key, value in flatten(now) if before.get(key) != value]:
            logger.warning(f"Resuming with other settings than before: {listing(changed)}")
        return model

    @property
    def draws(self) -> int:
        return self.cfg.SOLVER.MAX_ITER * self.cfg.SOLVER.IMS_PER_BATCH

    def prepare(self) -> Generator[list[Sample]]:
        """Run the preparation stages, and return the batches that they make possible."""
        cfg, images, proposals, view = self.cfg, self.dataset.images, self.proposals, main_view(self.cfg)
        mapper = MultiViewMapper(cfg, proposals.features.load)
        fill_caches(images, list(dict.fromkeys([view, *mapper.possible_views()])), proposals)
        inputs = StageInputs(self.model, images, view, proposals, cfg.SEED, self.draws)
        hints = prepare_hints(self.folder, inputs, self.data)

        def make_sample(index: int, rng: np.random.Generator, done: float) -> Sample:
            return mapper(images[index], proposals.get(images[index]), hints[index], rng, done)

        # On a CPU, loading threads would only take cores from the model.
        workers = cfg.DATALOADER.NUM_WORKERS if self.model.device.type == "cuda" else 0
        return training_batches(
            make_sample, len(images), cfg.SOLVER.IMS_PER_BATCH, cfg.SEED, self.steps, workers
        )

    def train(self, batches: Generator[list[Sample]], monitor: Monitor) -> None:
        with closing(batches):
            steps = self.steps if self.verbose else progress(self.steps, "Training", unit="step")
            self.trainer.run(zip(steps, batches, strict=True), monitor, self.score_tests)

    def score_training_images(self) -> None:
        """Choose the display thresholds and write the report. A huge set or a short run uses a sample."""
        images, objects = self.dataset.images, self.dataset.objects
        rows = sorted(
            batch_indices(self.cfg.SEED, 0, min(len(images), MAX_SCORED_IMAGES, self.draws), len(images))
        )
        seen = replace(
            self.dataset, images=[images[r] for r in rows], objects=objects and [objects[r] for r in rows]
        )
        detections = self.predictor.detect(seen.images)
        self.predictor.thresholds = display_thresholds(seen.images, detections, len(seen.classes))
        self.trainer.save(self.steps.stop - 1, thresholds=self.predictor.thresholds)
        split, losses = Split("the training images", seen), self.folder / METRICS_FILE
        scoring.publish(self.predictor, split, detections, self.folder, self.verbose, losses)

    def score_tests(self) -> None:
        for split in self.tests:
            folder = scoring.results_folder(self.folder, split)
            prefix = f"{split.name}/bbox" if len(self.tests) > 1 else "bbox"
            for key, value in scoring.score(self.predictor, split, folder, self.verbose).items():
                get_event_storage().put_scalar(f"{prefix}/{key}", value, smoothing_hint=False)


def _random_seed() -> int:
    return secrets.randbelow(2**31)
