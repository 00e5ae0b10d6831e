"""Whole runs of `casd train` whose photos outgrow the cache. Each is two passes, at the smallest view."""

import os
import shutil

from benchmarks.bench import Bench
from benchmarks.measure import report
from benchmarks.processes import Usage, casd

PHOTO_GB = 0.004  # of cache


def no_cache(bench: Bench) -> None:
    """A run with no cache, against one whose cache starts empty."""
    count = bench.count(100, 1000, quick=8)
    cached = _two_passes(bench, "a cache", count)
    uncached = _two_passes(bench, "no cache", count, MODEL__BACKBONE__CACHE_GB=0.0)
    report(
        "the difference",
        uncached.seconds - cached.seconds,
        f"{uncached.seconds / cached.seconds:.2f}x the time",
    )


def more_photos(bench: Bench) -> None:
    """Ten times the photos that the cache holds. The other limits shrink with the cache."""
    base = bench.count(500, 500, quick=4)
    changes = {
        "MODEL__BACKBONE__CACHE_GB": base * PHOTO_GB,
        "LABELLER__CANDIDATES__MAX_IMAGES": round(1.2 * base),
        "DATALOADER__REUSE_FROM_PHOTOS": 8 * base,
    }
    few, many = (_two_passes(bench, f"{count} photos", count, **changes) for count in (base, 10 * base))
    ratios = f"{many.seconds / few.seconds:.2f}x the time", f"{many.peak_gb / few.peak_gb:.2f}x the memory"
    report("the difference", many.seconds - few.seconds, *ratios)


def _two_passes(bench: Bench, label: str, count: int, **changes: object) -> Usage:
    shutil.rmtree(os.environ["CASD_CACHE"], ignore_errors=True)
    cfg = bench.config("photos")
    changes |= {
        "SOLVER__MAX_ITER": 2 * count // cfg.SOLVER.IMS_PER_BATCH,
        "MODEL__DENSE__MAX_PATCHES": cfg.MODEL.DENSE.MIN_PATCHES,
    }
    usage = casd(*bench.train_arguments(bench.table(count, num_classes=4), label, **changes))
    report(label, usage.seconds, str(usage))
    return usage
