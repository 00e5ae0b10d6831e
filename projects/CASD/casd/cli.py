"""The `casd` command: its arguments. A module in commands/ does the work, and is imported only then."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from casd.allocator import import_for_good, keep_freed_memory
from casd.data.options import add_read_options
from casd.errors import Failure, exiting_on_failure

NO_DETECTRON2 = """Detectron2 is not installed. It has no official wheel, so use `make env`, or run:
  pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git"""

DATA_HELP = (
    "a folder or an annotation file: a table of tags, a folder for each class, COCO, VOC or YOLO data, "
    "or what Label Studio, CVAT or labelme saves"
)
BOXES_HELP = "COCO, VOC or YOLO data with drawn boxes for some photos"


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def pixels(text: str) -> int:
    if not 32 <= int(text) <= 4096:
        raise argparse.ArgumentTypeError(f"{text} is not between 32 and 4096")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="casd", description="Train an object detector from image tags.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, run: bool = False, data: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if run:
            sub.add_argument("run", type=Path, metavar="RUN", help="a run folder, or a checkpoint in one")
        if data:
            sub.add_argument("data", metavar="DATA", help=DATA_HELP)
            add_read_options(sub)
        return sub

    demo = command("demo", "train on generated scenes, and draw what the detector finds in new ones")
    demo.add_argument(
        "--out", type=Path, default=Path("output/demo"), metavar="DIR", help="default: %(default)s"
    )

    check = command("check", "show the data as it was read, and warn of what will hurt training", data=True)
    check.add_argument("--json", action="store_true", help="print the classes and each image's tags")

    train = command(
        "train", "train a detector from tags, on a schedule that follows the data's size", data=True
    )
    train.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run folder to write")
    train.add_argument(
        "--config", metavar="NAME_OR_FILE", help="a shipped config or a YAML file (default: photos)"
    )
    train.add_argument("--boxes", type=Path, help=f"{BOXES_HELP}, to learn from")
    train.add_argument("--num-gpus", type=int, default=1, metavar="N", help="with no GPU, N CPU processes")
    train.add_argument("--resume", action="store_true", help="go on with the run in RUN, with its settings")
    train.add_argument("settings", nargs="*", metavar="KEY VALUE", help="for example: SOLVER.MAX_ITER 2000")

    predict = command("predict", "detect objects in photos and videos", run=True)
    predict.add_argument("photos", type=Path, nargs="+", metavar="FILE_OR_FOLDER")
    predict.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for detections.json and pictures"
    )
    predict.add_argument("--no-pictures", action="store_true", help="write detections.json alone")
    predict.add_argument("--threshold", type=share, metavar="T", help="keep only boxes that score T or more")
    predict.add_argument("--size", type=pixels, metavar="PIXELS", help="scale the shorter side to this")
    predict.add_argument("--tiles", action="store_true", help="also look at a large photo tile by tile")
    predict.add_argument(
        "--tile-size", type=pixels, metavar="PIXELS", help="the side of the smallest tiles (default: 640)"
    )

    score = command("eval", "score a detector: AP and CorLoc against boxes, tag AP against tags", True, True)
    score.add_argument("--out", type=Path, metavar="DIR", help="for the report (default: in RUN/inference)")

    label = command("label", "turn images, tagged or not, into a box-labelled data set", run=True, data=True)
    label.add_argument("--format", required=True, choices=("coco", "yolo", "voc"))
    label.add_argument("--out", type=Path, required=True, metavar="DIR", help="the data set to write")
    label.add_argument("--boxes", type=Path, help=f"{BOXES_HELP}, to keep as they are")
    label.add_argument("--threshold", type=share, metavar="T", help="in place of each class's own threshold")
    label.add_argument(
        "--val-share", type=share, metavar="S", help="the share to hold out (default: 0.1 for yolo, else 0)"
    )
    label.add_argument(
        "--to-correct", action="store_true", help="export only the photos most worth correcting"
    )

    for sub in (predict, score, label):
        sub.add_argument("--proposals", metavar="FILE", help="for a run that was trained on a proposal file")

    export = command("export", "write a detector as one ONNX file, which needs only onnxruntime", run=True)
    export.add_argument("--out", type=Path, required=True, metavar="FILE", help="such as model.onnx")

    proposals = command("proposals", "compute or convert proposals, into Detectron2's format", data=True)
    proposals.add_argument("--out", type=Path, required=True, metavar="FILE", help="the .pkl file to write")
    source = proposals.add_mutually_exclusive_group()
    source.add_argument(
        "--from", dest="source", type=Path, metavar="FILE", help="a .mat, .pkl or MCG folder to convert"
    )
    source.add_argument("--generator", choices=("grouping", "selective_search"), default="grouping")
    proposals.add_argument("settings", nargs="*", metavar="KEY VALUE", help="changes to the voc config")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal cannot show
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.WARNING)
    logging.basicConfig(format="Warning: %(message)s", handlers=[terminal])
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    # argparse leaves some over when settings stand on both sides of an option.
    if rest and ("settings" not in args or any(word.startswith("--") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.settings = getattr(args, "settings", []) + rest
    with exiting_on_failure():
        if args.command != "check":
            if find_spec("detectron2") is None:
                raise Failure(NO_DETECTRON2)
            keep_freed_memory()
        module = "evaluate" if args.command == "eval" else args.command
        import_for_good(f"casd.commands.{module}").run(args)


if __name__ == "__main__":
    main()
