"""`casd predict`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from casd.data.dataset import Detections, TaggedImage
from casd.data.images import find_images, image_size
from casd.data.views import photo_of
from casd.engine.predictor import Predictor
from casd.errors import Failure, InputError
from casd.files import OutputFolder
from casd.own_outputs import DETECTIONS_FILE, open_results_folder, picture_name
from casd.reporting.formats import write_detections


def run(args: Namespace) -> None:
    images, failures = [], []
    for name, path in find_images(args.photos):
        try:
            images.append(TaggedImage(name, path, *image_size(path)))
        except InputError as error:
            failures.append(error)
    failures += predict(Predictor.load(args.run), images, args.out, pictures=not args.no_pictures)
    for failure in failures:
        print(f"casd: {failure}", file=sys.stderr)
    if failures:
        raise Failure(f"{len(failures)} of the files could not be read. The rest are in {args.out}.")


def predict(
    predictor: Predictor, images: Sequence[TaggedImage], out: Path, pictures: bool
) -> list[InputError]:
    folder = open_results_folder(out)
    folder.check([DETECTIONS_FILE, *(picture_name(image.name) for image in images if pictures)])
    results, failures = {}, []
    for image, found in zip(images, predictor.detect_each(images), strict=True):
        if isinstance(found, InputError):
            failures.append(found)
            continue
        results[image] = found
        if pictures:
            _save_picture(predictor, image, found, folder)
    write_detections(out / DETECTIONS_FILE, list(results), predictor.classes, list(results.values()))
    print(f"Detections for {len(results)} images are in {out}.")
    return failures


def _save_picture(predictor: Predictor, image: TaggedImage, found: Detections, folder: OutputFolder) -> None:
    from casd.reporting.pictures import draw

    photo = photo_of(image)
    found = replace(found, boxes=found.boxes * (photo.width / image.width))
    with folder.write(picture_name(image.name)) as file:
        draw(photo, found, predictor.classes, predictor.thresholds).save(file, "JPEG", quality=90)
