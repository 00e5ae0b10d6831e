"""Scoring a detector on a data set, and writing down the results."""

import filecmp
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

from casd.cache import content_key
from casd.data.catalog import load_dataset, with_classes
from casd.data.dataset import Dataset, Detections
from casd.data.options import ReadOptions
from casd.data.sample import Proposals
from casd.engine import checkpoints, settings
from casd.engine.checkpoints import Checkpoint
from casd.engine.distributed import Cluster
from casd.engine.logs import logging_to
from casd.engine.predictor import Predictor
from casd.engine.run_folder import holds_run
from casd.engine.survey import Survey
from casd.engine.validation import check_config
from casd.errors import InputError, listing
from casd.evaluation import Evaluation, evaluate
from casd.files import OutputFolder, write_text
from casd.own_outputs import DETECTIONS_FILE, REPORT_FILE, RESULTS_FILE, open_results_folder
from casd.proposals.store import proposals_from_file
from casd.reporting.coco_files import DETECTIONS_INFO, image_entry, write_coco
from casd.reporting.report import write_report
from casd.reporting.submissions import has_hidden_answers, submission_files, write_submission
from casd.reporting.verdicts import verdict_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    name: str
    dataset: Dataset
    proposal_file: str | None = None

    def with_classes(self, classes: Sequence[str]) -> Self:
        return replace(self, dataset=with_classes(self.dataset, classes))

    def proposals(self) -> dict[Path, Proposals]:
        """Those of its proposal file, by each photo's path."""
        return (
            proposals_from_file(Path(self.proposal_file), self.dataset.images) if self.proposal_file else {}
        )


def configured_splits(cfg: CfgNode, role: str) -> list[Split]:
    """The data sets of `DATASETS.TRAIN` or `DATASETS.TEST`."""
    check_config(cfg)
    pairs = zip_longest(cfg.DATASETS[role], cfg.DATASETS[f"PROPOSAL_FILES_{role}"])
    options = ReadOptions.from_config(cfg.DATASETS.READ)
    return [
        Split(name, load_dataset(name, options, split="train" if role == "TRAIN" else "val"), file)
        for name, file in pairs
    ]


def results_folder(run: Path, split: Split, weights: Path | None = None) -> Path:
    """A folder of its own for each data set that a run is scored on, and for weights other than the run's."""
    name = split.name
    if not re.fullmatch(r"[\w-]+", name):
        path = Path(name).resolve()
        name = f"{path.stem}-{hashlib.sha256(bytes(path)).hexdigest()[:6]}"
    if weights and holds_run(run) and not _is_latest(weights, run):
        name += f"-{weights.stem}-{content_key(weights)[:6]}"
    return run / "inference" / name


def _is_latest(weights: Path, run: Path) -> bool:
    latest = checkpoints.latest(run)
    return latest is not None and latest.is_file() and filecmp.cmp(latest, weights, shallow=False)


def check_test(trained: CfgNode, split: Split, folder: Path) -> None:
    """Refuse, before long work, a test set that a run with these settings cannot score into `folder`."""
    check_proposals(trained, split.proposal_file)
    if holds_run(folder):
        raise InputError(f"{folder} holds a run, whose own report this would replace. Give another folder.")
    names = [DETECTIONS_FILE, REPORT_FILE, RESULTS_FILE, *submission_files(split.dataset)]
    open_results_folder(folder).check(names)


def check_proposals(trained: CfgNode, proposal_file: str | None) -> None:
    """A run that was trained on a proposal file must not get other proposals in silence."""
    if proposal_file or not trained.DATASETS.PROPOSAL_FILES_TRAIN:
        return
    fact = f"The run was trained on the proposals in {listing(trained.DATASETS.PROPOSAL_FILES_TRAIN)}"
    remedy = (
        "Give a file of the same kind for these photos: --proposals FILE, or DATASETS.PROPOSAL_FILES_TEST."
    )
    if trained.MODEL.ROI_BOX_HEAD.OBJECTNESS_GAIN:
        raise InputError(
            f"{fact}, and needs their objectness scores, which built-in proposals lack. {remedy}"
        )
    logger.warning(f"{fact}. Built-in proposals are used here, so the scores will differ. {remedy}")


def score(survey: Survey, split: Split, folder: Path, verbose: bool) -> dict[str, float]:
    """Every test set is scored here: by a run, by `--eval-only` and by `casd eval`."""
    dataset, predictor = split.dataset, survey.predictor
    detections = survey.detections(dataset.images)
    if not comm.is_main_process():
        return {}
    out = OutputFolder(folder)
    with out.write(DETECTIONS_FILE) as file:
        results = zip(map(image_entry, dataset.images), detections, strict=True)
        write_coco(file, DETECTIONS_INFO, dataset.classes, results, predictor.thresholds)
    write_submission(out, dataset, detections)
    if has_hidden_answers(dataset):
        files = listing([folder / name for name in submission_files(dataset) or [DETECTIONS_FILE]], limit=1)
        _tell(f"{split.name} has no boxes or tags to score against. The results are in {files}.", verbose)
        return {}
    evaluation = replace(evaluate(dataset, detections), trained_on=_count_trained_on(predictor, dataset))
    _write_figures(predictor, split, detections, evaluation, folder)
    _tell(f"{_heading(split)}:\n{evaluation.table()}\nReport: {folder / REPORT_FILE}", verbose)
    print_csv_format({"bbox": evaluation.metrics})  # the line that scripts look for
    return evaluation.metrics


def publish(
    predictor: Predictor,
    split: Split,
    detections: Sequence[Detections],
    folder: Path,
    verbose: bool,
    losses: Path,
) -> None:
    """The end of a run: its report on the training images, and its verdict."""
    if not comm.is_main_process():
        return
    evaluation = evaluate(split.dataset, detections)
    _write_figures(predictor, split, detections, evaluation, folder, losses)
    logger.info(f"{_heading(split)}:\n{evaluation.table()}")
    verdicts = predictor.verdicts
    lines = []
    if evaluation.metric or not verdicts:  # TagAP alone says nothing of the boxes
        means = ", ".join(f"{name} {value:.1f}" for name, value in evaluation.metrics.items())
        lines += [f"{_heading(split)}: {means}", *evaluation.notes]
    if verdicts:
        lines.append(verdict_text(split.dataset.classes, verdicts))
    _tell("\n".join([*lines, f"Report: {folder / REPORT_FILE}"]), verbose)


def _write_figures(
    predictor: Predictor,
    split: Split,
    detections: Sequence[Detections],
    evaluation: Evaluation,
    folder: Path,
    losses: Path | None = None,
) -> None:
    write_text(folder / RESULTS_FILE, json.dumps(evaluation.as_json(), indent=1))
    write_report(
        folder / REPORT_FILE,
        title=f"{'Training' if losses else 'Evaluation'}: {Path(split.name).name}",
        dataset=split.dataset,
        detections=detections,
        evaluation=evaluation,
        thresholds=predictor.thresholds,
        verdicts=predictor.verdicts,
        metrics_file=losses,
        explain=predictor.model.explain,
    )


def _count_trained_on(predictor: Predictor, dataset: Dataset) -> int | None:
    known = predictor.trained_on
    if known is None:
        logger.warning("This run does not record its training photos, so these may be among them.")
        return None
    return sum(content_key(image.path) in known for image in dataset.images)


def _heading(split: Split) -> str:
    return f"Scores on {split.name} ({len(split.dataset.images)} images)"


def _tell(text: str, verbose: bool) -> None:
    """Into the log, and onto the terminal where that does not show the log."""
    logger.info(text)
    if not verbose:
        print(text)


def score_checkpoint(
    cfg: settings.WatchedConfig,
    checkpoint: Checkpoint,
    tests: Sequence[Split],
    folders: Sequence[Path],
    verbose: bool,
) -> None:
    """Score saved weights with the test settings of `cfg`, each test set into its folder."""
    classes = checkpoint["classes"]
    tests = [split.with_classes(classes) for split in tests]
    if comm.is_main_process():
        for split, folder in zip(tests, folders, strict=True):
            check_test(checkpoints.config_of(checkpoint), split, folder)
    survey = Survey(Predictor.restore(cfg, checkpoint))
    settings.refuse_unread(cfg, checkpoint, training=False)
    for split in tests:
        survey.use_proposals(split.proposals())
    for split, folder in zip(tests, folders, strict=True):
        score(survey, split, folder, verbose)


def evaluate_weights(cfg: CfgNode, tests: Sequence[Split], cluster: Cluster) -> None:
    """`--eval-only`: score MODEL.WEIGHTS, or else the run in OUTPUT_DIR, with this config's test settings."""
    cfg = settings.resolve(cfg)
    cluster.check(cfg.MODEL.DEVICE)
    if not tests:
        raise InputError("DATASETS.TEST is empty.")
    cluster.run(partial(_evaluate_weights, cfg, tests), cfg.MODEL.DEVICE)


def _evaluate_weights(cfg: settings.WatchedConfig, tests: Sequence[Split]) -> None:
    run = Path(cfg.OUTPUT_DIR)
    checkpoint = checkpoints.read(Path(cfg.MODEL.WEIGHTS or run))
    folders = [results_folder(run, split, checkpoint["path"]) for split in tests]
    with logging_to(run, verbose=True):
        score_checkpoint(cfg, checkpoint, tests, folders, verbose=True)
