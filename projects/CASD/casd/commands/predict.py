"""`casd predict`."""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from casd.data.dataset import Dataset, Detections, TaggedImage
from casd.data.images import find_images, image_size, is_image
from casd.data.videos import VideoReader, VideoWriter, is_video
from casd.data.views import LoadedImage, photo_of
from casd.engine.predictor import Predictor
from casd.engine.scoring import Split, check_proposals
from casd.engine.survey import Survey
from casd.engine.tiles import TILE_SIZE, Detect, tiled
from casd.errors import Failure, InputError
from casd.own_outputs import DETECTIONS_FILE, open_results_folder, picture_name
from casd.progress import progress
from casd.reporting.coco_files import DETECTIONS_INFO, CocoItem, image_entry, write_coco
from casd.reporting.pictures import draw, draw_on

Result = tuple[CocoItem, Detections]


@dataclass(frozen=True, kw_only=True)
class Frame(LoadedImage):
    number: int
    seconds: float


def run(args: Namespace) -> None:
    files = find_images(args.photos, lambda name: is_image(name) or is_video(name))
    predictor = Predictor.load(args.run, size=args.size)
    check_proposals(predictor.cfg, args.proposals)
    detect: Detect = predictor.stream
    if args.proposals:
        if args.tiles or args.tile_size or any(is_video(name) for name, _ in files):
            raise InputError("A proposal file holds boxes for whole photos, not for tiles or videos.")
        detect = _with_proposals(predictor, args.proposals)
    elif args.tiles or args.tile_size:
        detect = tiled(detect, args.tile_size or TILE_SIZE)
    Prediction(predictor, detect, args.out, not args.no_pictures, args.threshold).run(files)


def _with_proposals(predictor: Predictor, proposal_file: str) -> Detect:
    def detect(images: Iterable[TaggedImage]) -> Iterator[Detections]:
        dataset = Dataset(predictor.classes, list(images))
        survey = Survey(predictor, cached=False)
        survey.use_proposals(Split("", dataset, proposal_file).proposals())
        return iter(survey.detections(dataset.images))

    return detect


class Prediction:
    """Photos and frames pass through one at a time, so memory does not grow with their number."""

    def __init__(
        self, predictor: Predictor, detect: Detect, out: Path, pictures: bool, threshold: float | None = None
    ) -> None:
        self.classes, self.detect, self.pictures = predictor.classes, detect, pictures
        self.thresholds = predictor.thresholds if threshold is None else [threshold] * len(self.classes)
        self.least_score = threshold or 0.0
        self.folder = open_results_folder(out)
        self.failures: list[InputError] = []

    def run(self, files: Sequence[tuple[str, Path]]) -> None:
        """Given each file's name and path, write detections.json and what was drawn."""
        self.folder.check([DETECTIONS_FILE, *(_drawn_name(name) for name, _ in files if self.pictures)])
        photos = [file for file in files if not is_video(file[0])]
        videos = [file for file in files if is_video(file[0])]
        with self.folder.write(DETECTIONS_FILE) as file, closing(self._results(photos, videos)) as results:
            count = write_coco(file, DETECTIONS_INFO, self.classes, results, self.thresholds)
        print(f"Detections for {count} images{' and frames' if videos else ''} are in {self.folder.path}.")
        for failure in self.failures:
            print(f"casd: {failure}", file=sys.stderr)
        if self.failures:
            raise Failure(f"{len(self.failures)} of the files could not be read.")

    def _results(self, photos: list[tuple[str, Path]], videos: list[tuple[str, Path]]) -> Generator[Result]:
        for image, found in progress(self._detected(self._readable(photos)), "Detecting", len(photos)):
            if self.pictures:
                self._save_picture(image, found)
            yield image_entry(image), found
        for name, path in videos:
            try:
                video = VideoReader(path)
            except InputError as error:
                self.failures.append(error)
                continue
            yield from self._video_results(name, video)

    def _readable(self, photos: list[tuple[str, Path]]) -> Iterator[TaggedImage]:
        for name, path in photos:
            try:
                yield TaggedImage(name, path, *image_size(path))
            except InputError as error:
                self.failures.append(error)

    def _detected[Still: TaggedImage](self, images: Iterable[Still]) -> Iterator[tuple[Still, Detections]]:
        waiting: deque[Still] = deque()

        def queued() -> Iterator[Still]:
            for image in images:
                waiting.append(image)
                yield image

        for found in self.detect(queued()):
            image = waiting.popleft()
            if isinstance(found, InputError):
                self.failures.append(found)
            else:
                keep = found.scores >= self.least_score
                yield image, Detections(found.boxes[keep], found.classes[keep], found.scores[keep])

    def _save_picture(self, image: TaggedImage, found: Detections) -> None:
        photo = photo_of(image)
        found = replace(found, boxes=found.boxes * (photo.width / image.width))
        with self.folder.write(_drawn_name(image.name)) as file:
            draw(photo, found, self.classes, self.thresholds).save(file, "JPEG", quality=90)

    def _video_results(self, name: str, video: VideoReader) -> Iterator[Result]:
        frames = (
            Frame(name, video.path, *picture.size, photo=picture, number=number, seconds=seconds)
            for number, (seconds, picture) in enumerate(video.frames())
        )
        with ExitStack() as stack:
            if self.pictures:
                draft = stack.enter_context(self.folder.draft(_drawn_name(name)))
                drawn = stack.enter_context(closing(VideoWriter(draft, video.rate, video.size)))
            for frame, found in progress(self._detected(frames), name, video.stated_frames, "frame"):
                if self.pictures:
                    draw_on(frame.photo, found, self.classes, self.thresholds)
                    drawn.write(frame.photo)
                yield image_entry(frame) | {"frame": frame.number, "time": round(frame.seconds, 3)}, found
        if video.cut_short:
            self.failures.append(
                InputError(f"{video.path}: cut short, at frame {video.frames_read} of {video.stated_frames}")
            )


def _drawn_name(name: str) -> str:
    return f"{name}.mp4" if is_video(name) else picture_name(name)
