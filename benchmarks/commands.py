"""Every command with no settings, each from start to exit."""

from contextlib import closing
from pathlib import Path

from PIL import Image

from benchmarks.bench import Bench
from benchmarks.measure import report
from benchmarks.processes import Usage, casd, python
from casd.data.videos import VideoWriter

LOADING = "import sys, casd; casd.load(sys.argv[1])(sys.argv[2:])"


def small(bench: Bench) -> None:
    """Every command on 40 photos of 2 classes, and on a video of 640 x 360."""
    _time_commands(bench, bench.table(bench.count(40, 40, quick=6), 2), (640, 360))


def large(bench: Bench) -> None:
    """Every command on 200 photos of 12 megapixels and 200 classes, and on a video of 1920 x 1080."""
    count = bench.count(200, 200, quick=6)
    _time_commands(bench, bench.table(count, count, (4000, 3000)), (1920, 1080))


def _time_commands(bench: Bench, table: Path, video_size: tuple[int, int]) -> None:
    def show(label: str, usage: Usage) -> None:
        report(label, usage.seconds, str(usage))

    folder, run, photos = bench.folder, bench.folder / "run", sorted(table.parent.glob("*.jpg"))
    show("check", casd("check", table))
    show("train, from an empty cache", casd(*bench.train_arguments(table, "run")))
    show("label", casd("label", run, table, "--format", "yolo", "--out", folder / "labelled"))
    show("eval", casd("eval", run, table))
    boxes = _drawn_boxes(photos[:5], folder / "boxes")
    show("train --boxes", casd(*bench.train_arguments(table, "again"), "--boxes", boxes))
    show("predict, with pictures", casd("predict", run, table.parent, "--out", folder / "found"))
    show("predict --tiles, 2 photos", casd("predict", run, *photos[:2], "--tiles", "--out", folder / "tiles"))
    video = _video(photos[:40], video_size, folder / "video.mp4")
    show(f"predict, {len(photos[:40])} frames", casd("predict", run, video, "--out", folder / "frames"))
    show("casd.load, and a list of the photos", python("-c", LOADING, run, *photos))
    show("export", casd("export", run, "--out", folder / "model.onnx"))


def _drawn_boxes(photos: list[Path], folder: Path) -> Path:
    """YOLO data with one box in the middle of each photo."""
    folder.mkdir()
    (folder / "classes.txt").write_text("class 0\n")
    for photo in photos:
        (folder / photo.name).write_bytes(photo.read_bytes())
        (folder / f"{photo.stem}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    return folder


def _video(photos: list[Path], size: tuple[int, int], path: Path) -> Path:
    with closing(VideoWriter(path, 25, size)) as writer:
        for photo in photos:
            writer.write(Image.open(photo).convert("RGB").resize(size))
    return path
