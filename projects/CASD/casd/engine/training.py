"""A training run from start to end: checks, preparation, the loop, then scores and the report."""

import logging
import secrets
from collections.abc import Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.collect_env import collect_env_info
from detectron2.utils.events import EventStorage, get_event_storage

from casd.data import check
from casd.data.catalog import merge
from casd.data.dataset import Dataset
from casd.data.drawn import join_drawn
from casd.data.loader import batch_indices, draws_per_visit, epoch_photos, training_batches
from casd.data.options import ReadOptions
from casd.data.seeds import Drawn
from casd.engine import checkpoints, resuming, scoring, settings
from casd.engine.distributed import Cluster
from casd.engine.fingerprint import content_keys, data_fingerprint
from casd.engine.forecast import forecast
from casd.engine.logs import logging_to
from casd.engine.monitor import Monitor
from casd.engine.predictor import Predictor
from casd.engine.preparation import build_mapper
from casd.engine.run_folder import METRICS_FILE, claim, save_config
from casd.engine.scoring import Split
from casd.engine.survey import Survey
from casd.engine.trainer import Trainer
from casd.errors import InputError, listing
from casd.evaluation.signals import class_signals
from casd.evaluation.thresholds import display_thresholds
from casd.parallel import from_main
from casd.progress import announce, progress
from casd.reporting.verdicts import verdict_of

logger = logging.getLogger(__name__)

MAX_SCORED_IMAGES = 6000  # of the training set, for CorLoc and the display thresholds


def train(
    cfg: CfgNode,
    training: Sequence[Split],
    tests: Sequence[Split],
    cluster: Cluster,
    resume: bool = False,
    verbose: bool = False,
    drawn: Drawn | None = None,
) -> None:
    """Refuse what cannot work, then train in every process.

    `drawn` holds the user's boxes for some training photos. Its classes index those of the training data.
    """
    cfg = settings.resolve(cfg, cluster.size)
    cluster.check(cfg.MODEL.DEVICE)
    if cfg.SOLVER.IMS_PER_BATCH % cluster.size:
        raise InputError(
            f"SOLVER.IMS_PER_BATCH is {cfg.SOLVER.IMS_PER_BATCH}, "
            f"which {cluster.size} processes cannot share evenly. Set it to a multiple of {cluster.size}, "
            "or scale the whole schedule with SOLVER.REFERENCE_WORLD_SIZE."
        )
    if not training:
        raise InputError("DATASETS.TRAIN is empty.")
    dataset = merge([split.dataset for split in training])
    if cfg.DATASETS.BOXES:
        options = ReadOptions.from_config(cfg.DATASETS.READ)
        dataset, drawn = join_drawn(dataset, Path(cfg.DATASETS.BOXES), options)
    if not any(image.tags for image in dataset.images):
        raise InputError(f"{listing([split.name for split in training])}: no image has a tag to learn from.")
    tests = [split.with_classes(dataset.classes) for split in tests]
    for split in tests:
        scoring.check_test(cfg, split, scoring.results_folder(Path(cfg.OUTPUT_DIR), split))
    job = partial(_train, cfg, dataset, drawn or {}, training, tests, resume, verbose)
    with nullcontext() if cluster.machine_rank else claim(Path(cfg.OUTPUT_DIR), resume):
        cluster.run(job, cfg.MODEL.DEVICE)


def _train(
    cfg: CfgNode,
    dataset: Dataset,
    drawn: Drawn,
    training: Sequence[Split],
    tests: Sequence[Split],
    resume: bool,
    verbose: bool,
) -> None:
    with logging_to(Path(cfg.OUTPUT_DIR), verbose):
        run = Run(cfg, dataset, drawn, tests, resume, verbose)
        for split in training:
            given = split.proposals()
            run.mapper.use_proposals(given)
            run.survey.use_proposals(given)
        for split in tests:
            run.survey.use_proposals(split.proposals())
        run.announce_cost()
        run.mapper.prepare()
        with (
            EventStorage(run.steps.start) as storage,
            closing(Monitor(run.folder, run.dataset.classes, run.steps, storage)) as monitor,
        ):
            run.train(monitor)
            storage.iter = run.steps.stop
            run.score_training_images()
            run.score_tests()
            monitor.flush()


class Run:
    """One process's part in a run."""

    def __init__(
        self,
        cfg: CfgNode,
        dataset: Dataset,
        drawn: Drawn,
        tests: Sequence[Split],
        resume: bool,
        verbose: bool,
    ) -> None:
        self.folder = folder = Path(cfg.OUTPUT_DIR)
        self.verbose = verbose
        resumed = from_main(
            lambda: checkpoints.read(folder) if resume and checkpoints.latest(folder) else None
        )
        dataset, drawn = (
            resuming.as_before(dataset, drawn, resumed) if resumed else (dataset.in_name_order(), drawn)
        )
        self.dataset = dataset
        self.tests = [split.with_classes(dataset.classes) for split in tests]

        self.cfg = cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(dataset.classes)
        if cfg.SEED < 0:
            cfg.SEED = checkpoints.config_of(resumed).SEED if resumed else from_main(_random_seed)
        torch.manual_seed(cfg.SEED)
        if resumed:
            model = checkpoints.restore_model(cfg, resumed, dataset.classes)
            resuming.check_settings(cfg, resumed)
        else:
            model = checkpoints.new_model(cfg, dataset.classes)

        # What every checkpoint says of the run. The predictor sees whatever is added to it.
        self.about: dict[str, Any] = {"classes": dataset.classes}
        self.trainer = Trainer(cfg, model, self.about)
        if resumed:
            self.trainer.resume(resumed)
        self.steps = range(resumed["iteration"] + 1 if resumed else 0, cfg.SOLVER.MAX_ITER)
        self.mapper = build_mapper(cfg, model, dataset, drawn)
        self.survey = Survey(Predictor(cfg, model, self.about), self.mapper.features)
        self.on_cpu = model.device.type == "cpu"
        # On a CPU, loading threads would only take cores from the model.
        self.workers = cfg.DATALOADER.NUM_WORKERS * (not self.on_cpu)
        self.epoch = epoch_photos(cfg, dataset.images)
        self.plays = draws_per_visit(cfg, self.epoch)
        self.draws = cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH
        self.num_scored = min(len(dataset.images), MAX_SCORED_IMAGES, self.draws)
        settings.refuse_unread(cfg, resumed)
        self.about.update(photos=content_keys(dataset.images), data=data_fingerprint(dataset, drawn))
        if comm.is_main_process():
            self._describe()

    def _describe(self) -> None:
        save_config(self.folder, self.cfg.dump())
        logger.info(f"Environment:\n{collect_env_info()}\nConfig:\n{self.cfg.dump()}")
        logger.info(f"Data:\n{check.summary(self.dataset)}")
        for warning in check.warnings(self.dataset):
            logger.warning(warning)

    def announce_cost(self) -> None:
        images, features, workloads = self.dataset.images, self.mapper.features, self.mapper.workloads()
        if features and workloads and self.steps.start == 0 and comm.is_main_process():
            visits = (self.draws / self.plays + self.num_scored) / len(images)
            announce(forecast(self.cfg, images, features, workloads, visits))

    def train(self, monitor: Monitor) -> None:
        cfg = self.cfg
        batches = training_batches(
            self.mapper.record,
            self.epoch,
            cfg.SOLVER.IMS_PER_BATCH,
            cfg.SEED,
            self.steps,
            self.workers,
            self.plays,
            across_cores=self.on_cpu and self.mapper.computes,
        )
        with closing(batches):
            steps = self.steps if self.verbose else progress(self.steps, "Training", unit="step")
            self.trainer.run(zip(steps, batches, strict=True), monitor, self.score_tests)

    def score_training_images(self) -> None:
        """Choose the display thresholds and verdicts, and report. A huge set or a short run uses a sample."""
        rows = sorted(batch_indices(self.cfg.SEED, 0, self.num_scored, len(self.dataset.images)))
        seen = self.dataset.subset(rows)
        detections = self.survey.detections(seen.images)
        self.about["thresholds"] = display_thresholds(seen.images, detections, len(seen.classes))
        if self.cfg.LABELLER.NAME and self.mapper.seeds:
            by_row = dict(zip(rows, detections, strict=True))
            signals = class_signals(self.dataset.images, self.mapper.seeds, by_row, len(seen.classes))
            self.about["verdicts"] = list(map(verdict_of, signals))
        self.trainer.save(self.steps.stop - 1)
        split, losses = Split("the training images", seen), self.folder / METRICS_FILE
        scoring.publish(self.survey.predictor, split, detections, self.folder, self.verbose, losses)

    def score_tests(self) -> None:
        for split in self.tests:
            folder = scoring.results_folder(self.folder, split)
            prefix = f"{split.name}/bbox" if len(self.tests) > 1 else "bbox"
            for key, value in scoring.score(self.survey, split, folder, self.verbose).items():
                get_event_storage().put_scalar(f"{prefix}/{key}", value, smoothing_hint=False)


def _random_seed() -> int:
    return secrets.randbelow(2**31)
