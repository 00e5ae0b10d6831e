"""Running each case in a process of its own, so that it has its own peak memory and can fail alone."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path
from pkgutil import resolve_name

from casd.allocator import keep_freed_memory

# By name, so that this process never loads PyTorch.
CASES = {
    "release": "steps:release",
    "casd": "steps:casd",
    "casd_1200": "steps:casd_1200",
    "voc": "steps:voc",
    "photos": "steps:photos",
    "cache": "inference:cache",
    "predict": "inference:predict",
    "predict_photos": "inference:predict_photos",
    "onnx": "inference:onnx_file",
    "proposals": "inference:proposals",
    "start": "inference:start",
    "scoring": "scoring:scoring",
    "commands": "commands:small",
    "commands_large": "commands:large",
    "no_cache": "scaling:no_cache",
    "more_photos": "scaling:more_photos",
    "more_images": "inference:more_images",
    "more_classes": "steps:more_classes",
    "more_proposals": "steps:more_proposals",
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the project against its baselines and floors.")
    parser.add_argument("--cases", default=",".join(CASES), metavar="A,B", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="default: generated scenes of 500 x 375")
    parser.add_argument("--quick", action="store_true", help="shrink everything: checks that the cases run")
    parser.add_argument("--timeout", type=float, default=7200, metavar="SECONDS", help="for each case")
    parser.add_argument("settings", nargs="*", metavar="KEY VALUE", help="changes to every config")
    args = parser.parse_intermixed_args()
    names = args.cases.split(",")
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"no case {', '.join(unknown)}; the cases are {', '.join(CASES)}")
    if args.photos and not args.photos.is_dir():
        parser.error(f"{args.photos} is not a folder")

    failed = [name for name in names if not _succeeds(name, args, introduce=name == names[0])]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def _succeeds(name: str, args: argparse.Namespace, introduce: bool) -> bool:
    started = time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="casd-benchmark-") as folder:
        process = multiprocessing.get_context("spawn").Process(
            target=_run, args=(name, args, Path(folder), introduce)
        )
        process.start()
        process.join(args.timeout)
        outcome = {0: "done", None: "TIMED OUT"}.get(process.exitcode, f"FAILED ({process.exitcode})")
        process.kill()
        process.join()
    print(f"  {name}: {outcome} after {time.perf_counter() - started:.0f} s", flush=True)
    return outcome == "done"


def _run(name: str, args: argparse.Namespace, folder: Path, introduce: bool) -> None:
    keep_freed_memory()
    from benchmarks.bench import Bench

    os.environ["CASD_CACHE"] = str(folder / "cache")
    bench, case = (
        Bench(folder, args.photos, args.settings, args.quick),
        resolve_name(f"benchmarks.{CASES[name]}"),
    )
    if introduce:
        print(bench.hardware())
    print(f"\n{name}: {case.__doc__}", flush=True)
    case(bench)
