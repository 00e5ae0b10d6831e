"""Scoring a detector on a data set, and writing down the results."""

import hashlib
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Self

from detectron2.config import CfgNode
from detectron2.evaluation import print_csv_format
from detectron2.utils import comm

from casd.data.catalog import load_dataset, with_classes
from casd.data.dataset import Dataset, Detections
from casd.engine import checkpoints
from casd.engine.distributed import Cluster
from casd.engine.features import FeatureStore
from casd.engine.logs import logging_to
from casd.engine.predictor import Predictor
from casd.engine.run_folder import holds_model
from casd.engine.validation import check_config
from casd.errors import InputError, listing
from casd.evaluation import evaluate
from casd.files import write_text
from casd.own_outputs import DETECTIONS_FILE, REPORT_FILE, RESULTS_FILE, open_results_folder
from casd.proposals.store import ProposalStore, proposals_from_file
from casd.reporting.exports import write_detections
from casd.reporting.report import write_report

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    name: str
    dataset: Dataset
    proposal_file: str | None = None

    def with_classes(self, classes: Sequence[str]) -> Self:
        return replace(self, dataset=with_classes(self.dataset, classes))

    def give_proposals(self, *stores: ProposalStore) -> None:
        if self.proposal_file:
            proposals = proposals_from_file(Path(self.proposal_file), self.dataset.images)
            for store in stores:
                store.from_files |= proposals


def configured_splits(cfg: CfgNode, role: str) -> list[Split]:
    """The data sets of `DATASETS.TRAIN` or `DATASETS.TEST`."""
    check_config(cfg)
    pairs = zip_longest(cfg.DATASETS[role], cfg.DATASETS[f"PROPOSAL_FILES_{role}"])
    return [
        Split(name, load_dataset(name, split="train" if role == "TRAIN" else "val"), file)
        for name, file in pairs
    ]


def results_folder(run: Path, split: Split) -> Path:
    """A folder of its own for each data set that a run is scored on."""
    name = split.name
    if not re.fullmatch(r"[\w-]+", name):
        path = Path(name).resolve()
        name = f"{path.stem}-{hashlib.sha256(bytes(path)).hexdigest()[:6]}"
    return run / "inference" / name


def check_destinations(run: Path, tests: Sequence[Split]) -> None:
    for split in tests:
        check_destination(results_folder(run, split))


def check_destination(folder: Path) -> None:
    if holds_model(folder):
        raise InputError(f"{folder} holds a run, whose own report this would replace. Give another folder.")
    open_results_folder(folder).check([DETECTIONS_FILE, REPORT_FILE, RESULTS_FILE])


def score(predictor: Predictor, split: Split, folder: Path, verbose: bool) -> dict[str, float]:
    if comm.is_main_process():
        check_destination(folder)
    detections = predictor.detect(split.dataset.images)
    if comm.is_main_process():
        write_detections(folder / DETECTIONS_FILE, split.dataset.images, split.dataset.classes, detections)
    return publish(predictor, split, detections, folder, verbose)


def publish(
    predictor: Predictor,
    split: Split,
    detections: Sequence[Detections],
    folder: Path,
    verbose: bool,
    losses: Path | None = None,
) -> dict[str, float]:
    """Log the scores, and write results.json and report.html. The main process gets the means."""
    if not comm.is_main_process():
        return {}
    evaluation = evaluate(split.dataset, detections)
    write_text(folder / RESULTS_FILE, json.dumps(evaluation.as_json(), indent=1))
    write_report(
        folder / REPORT_FILE,
        title=f"{'Training' if losses else 'Evaluation'}: {Path(split.name).name}",
        dataset=split.dataset,
        detections=detections,
        evaluation=evaluation,
        thresholds=predictor.thresholds,
        metrics_file=losses,
        explain=predictor.explain,
    )
    heading = f"Scores on {split.name} ({len(split.dataset.images)} images)"
    summary = f"{heading}:\n{evaluation.table()}\nReport: {folder / REPORT_FILE}"
    logger.info(summary)
    if losses is None:  # so that the line which scripts look for is never about the training images
        print_csv_format({"bbox": evaluation.metrics})
    if not verbose:
        means = ", ".join(f"{name} {value:.1f}" for name, value in evaluation.metrics.items())
        print(f"{heading}: {means}\nReport: {folder / REPORT_FILE}" if losses else f"\n{summary}")
    return evaluation.metrics


def evaluate_weights(cfg: CfgNode, tests: Sequence[Split], cluster: Cluster) -> None:
    """`--eval-only`: score MODEL.WEIGHTS, or else the run in OUTPUT_DIR, with this config's test settings."""
    cluster.check(cfg.MODEL.DEVICE)
    if not tests:
        raise InputError("DATASETS.TEST is empty.")
    cluster.run(partial(_evaluate_weights, cfg, tests), cfg.MODEL.DEVICE)


def _evaluate_weights(cfg: CfgNode, tests: Sequence[Split]) -> None:
    folder = Path(cfg.OUTPUT_DIR)
    checkpoint = checkpoints.read(Path(cfg.MODEL.WEIGHTS or folder))
    classes = checkpoint["classes"]
    for split in tests:
        if unknown := sorted(set(split.dataset.classes) - set(classes)):
            raise InputError(
                f"{checkpoint['path']} knows {listing(classes)}, but {split.name} has {listing(unknown)}."
            )
    model = checkpoints.restore_model(cfg, checkpoint, classes)
    features = FeatureStore(model.backbone, cfg.MODEL.BACKBONE.CACHE_GB)
    predictor = Predictor(cfg, model, classes, checkpoint.get("thresholds"), features)
    with logging_to(folder, verbose=True):
        for split in tests:
            split.give_proposals(predictor.proposals)
        for split in tests:
            score(predictor, split.with_classes(classes), results_folder(folder, split), verbose=True)
