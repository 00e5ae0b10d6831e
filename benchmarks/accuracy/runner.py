"""Score a config's seeds on every photo set in a folder, and with --train its detector too.

A set is a subfolder with train.json and val.json (COCO), or with data.yaml (YOLO).
"""

import argparse
import json
import math
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from tabulate import tabulate

from benchmarks.accuracy.drawing import listed_rows, rows_that_fill, write_boxes
from benchmarks.accuracy.seeds import contact_sheet, seed_figures
from benchmarks.accuracy.verdicts import cases_of, verdict_summary
from benchmarks.processes import casd
from casd.allocator import keep_freed_memory
from casd.config import read_config
from casd.data.catalog import load_dataset
from casd.data.dataset import Dataset
from casd.data.drawn import join_drawn
from casd.engine.run_folder import CONFIG_FILE
from casd.engine.seeding import find_seeds
from casd.errors import InputError, exiting_on_failure
from casd.files import OutputFolder

Figures = dict[str, float]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds the sets")
    parser.add_argument("--out", type=Path, default=Path("output/accuracy"), help="for sheets and runs")
    parser.add_argument("--sets", type=lambda names: names.split(","), help="only these, as a,b,c")
    parser.add_argument("--config", default="photos")
    parser.add_argument("--train", action="store_true", help="also run `casd train`, and score on val")
    parser.add_argument(
        "--boxes",
        type=lambda text: math.inf if text == "all" else int(text),
        default=0,
        metavar="N",
        help="give the true boxes of N photos a class, or of `all`",
    )
    picks = parser.add_mutually_exclusive_group()
    picks.add_argument("--random", action="store_true", help="box random photos, not the first")
    picks.add_argument(
        "--review", type=Path, metavar="OUT", help="box the photos that the runs of this --out ask for"
    )
    parser.add_argument("--only-boxed", action="store_true", help="train on the boxed photos and no other")
    parser.add_argument("settings", nargs="*", metavar="KEY VALUE")
    args = parser.parse_intermixed_args()
    if args.only_boxed and not (args.train and (args.boxes or args.review)):
        parser.error("--only-boxed needs --train, and --boxes or --review")
    return args


def main() -> None:
    args = parse_arguments()
    keep_freed_memory()
    with exiting_on_failure():
        results = {}
        for folder in find_sets(args.folder, args.sets):
            with TemporaryDirectory() as scratch:
                results[folder.name] = measure(folder, args, Path(scratch))
            OutputFolder(args.out).write_text(f"{folder.name}.json", json.dumps(results[folder.name]))
        print(table(results))
        if args.train:
            print(verdict_summary([cases_of(args.out / name) for name in results]))


def find_sets(folder: Path, names: list[str] | None) -> list[Path]:
    sets = {
        path.parent.name: path.parent
        for index in ("train.json", "data.yaml")
        for path in folder.glob(f"*/{index}")
    }
    if not sets or not set(names or ()) <= set(sets):
        raise InputError(f"The sets in {folder} are: {', '.join(sorted(sets)) or 'none'}.")
    return [sets[name] for name in names or sorted(sets)]


def measure(folder: Path, args: argparse.Namespace, scratch: Path) -> Figures:
    dataset = load_dataset(str(folder))
    rows = boxed_rows(dataset, folder, args, scratch)
    boxes = write_boxes(dataset, rows, scratch / "boxes") if rows else None
    dataset, drawn = join_drawn(dataset, boxes) if boxes else (dataset, {})
    dataset = dataset.in_name_order()  # as a run has it
    figures: Figures = {"boxed photos": len(rows)} if rows else {}

    # Without a run the seeds are found afresh, so that a change to the labeller's code shows.
    cfg, seeds_folder = read_config(args.config, args.settings), scratch
    if args.train:
        seeds_folder = args.out / folder.name
        data = boxes if boxes and args.only_boxed else folder
        figures |= train_and_score(data, boxes, folder, seeds_folder, args)
        cfg = read_config(str(seeds_folder / CONFIG_FILE))

    undrawn = [row for row, image in enumerate(dataset.images) if image.path not in drawn]
    if args.only_boxed or not any(dataset.images[row].tags for row in undrawn):
        return figures
    all_seeds = find_seeds(cfg, dataset, seeds_folder, drawn)
    labelled, seeds = dataset.subset(undrawn), [all_seeds[row] for row in undrawn]
    with OutputFolder(args.out).draft(f"{folder.name}.png") as path:
        contact_sheet(labelled, seeds).save(path)
    return figures | seed_figures(labelled, seeds)


def boxed_rows(dataset: Dataset, folder: Path, args: argparse.Namespace, scratch: Path) -> list[int]:
    if args.review:
        out = scratch / "to_correct"
        casd("label", args.review / folder.name, folder, "--format", "coco", "--to-correct", "--out", out)
        return listed_rows(dataset, out / "review" / "to_correct.csv")
    count = len(dataset.images)
    order = np.random.default_rng(0).permutation(count).tolist() if args.random else range(count)
    return rows_that_fill(dataset, args.boxes, order)


def train_and_score(
    data: Path, boxes: Path | None, folder: Path, run: Path, args: argparse.Namespace
) -> Figures:
    given = ["--boxes", boxes] if boxes else []
    cost = casd("train", data, "--out", run, "--config", args.config, *given, *args.settings)
    casd("eval", run, folder, "--out", run / "val")
    metrics = json.loads((run / "val" / "results.json").read_bytes())["metrics"]
    return {f"val {key}": metrics[key] for key in ("AP50", "AP75")} | dict(
        zip(("s", "core s", "GB"), cost, strict=True)
    )


def table(results: dict[str, Figures]) -> str:
    rows = list(results.values())
    keys = dict.fromkeys(key for row in rows for key in row)
    means = {key: fmean(row[key] for row in rows if key in row) for key in keys}
    named = [{"set": name} | row for name, row in (results | {"mean": means}).items()]
    return tabulate(named, "keys", "github", floatfmt=".1f")
