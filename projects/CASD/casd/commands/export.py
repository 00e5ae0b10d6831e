"""`casd export`."""

from argparse import Namespace

import onnx

from casd.engine import checkpoints
from casd.engine.predictor import Predictor
from casd.errors import InputError
from casd.exporting import build_model, check_model
from casd.files import OutputFolder
from casd.modeling.dense import DenseDetector


def run(args: Namespace) -> None:
    if args.out.is_dir():
        raise InputError(f"{args.out} is a folder. Give the file's name, such as {args.out / 'model.onnx'}.")
    folder = OutputFolder(args.out.parent)
    folder.check([args.out.name])
    checkpoint = checkpoints.read(args.run)
    cfg = checkpoints.config_of(checkpoint)
    cfg.MODEL.DEVICE, cfg.MODEL.PRECISION, cfg.MODEL.FROZEN_INT8 = "cpu", "float32", False
    predictor = Predictor.restore(cfg, checkpoint)
    if not isinstance(predictor.model, DenseDetector) or cfg.DATASETS.PROPOSAL_FILES_TRAIN:
        raise InputError(
            f"{args.run} cannot be exported: its detector needs proposals that are made outside the network. "
            "Train one that can be, with no proposal file: casd train DATA --out NEW_RUN --config photos"
        )
    model = build_model(predictor.model, predictor.classes, predictor.thresholds)
    with folder.draft(args.out.name) as draft:
        onnx.save(model, draft, format="protobuf")
        check_model(draft, predictor)
    print(f"The detector is in {args.out}. It was checked against the run, and needs only onnxruntime.")
