"""Reading DATA, a folder or an annotation file, in whichever form it has.

A reader reads what is certain. Where there are two readings it refuses, and names the option that settles it.
"""

import logging
from dataclasses import replace
from pathlib import Path

from casd.data.dataset import Dataset
from casd.data.images import absolute
from casd.data.readers.assemble import assemble
from casd.data.readers.discover import read_file, read_folder
from casd.data.readers.entries import Annotations, Entry, Request
from casd.data.readers.locate import locate
from casd.data.readers.negatives import drop_empty_classes, drop_unlabelled, photos_without_a_file
from casd.data.readers.provenance import Provenance, provenance
from casd.data.readers.splits import chosen_splits
from casd.errors import InputError, listing

logger = logging.getLogger(__name__)


def read_dataset(data: Path, request: Request) -> tuple[Dataset, Provenance]:
    """Read and check a data set, or the wanted split of it."""
    if not data.exists():
        raise InputError(f"{data}: no such file or folder")
    data = absolute(data)
    return finish(read_folder(data, request) if data.is_dir() else [read_file(data, request)], request)


def finish(parts: list[Annotations], request: Request) -> tuple[Dataset, Provenance]:
    """Find and check the images that annotations name."""
    if request.images and not request.images.is_dir():
        raise InputError(f"{request.images}: no such folder of images")
    for part in parts:
        other_splits = _keep_split(part, request.split)
        drop_unlabelled(part, request)
        locate(part, request)
        if part.one_file_each and not request.known_photos:
            part.entries += photos_without_a_file(part, other_splits)
            drop_unlabelled(part, request)
    annotations = _joined(parts)
    drop_empty_classes(annotations, request.keep_classes)
    dataset = assemble(annotations)
    origin = provenance(annotations, dataset)
    return replace(dataset, model_labelled=origin.as_model_drew), origin


def _keep_split(annotations: Annotations, wanted: str) -> list[Entry]:
    """Take out the entries of other splits, and return them."""
    entries = annotations.entries
    present = {entry.split for entry in entries if entry.split}
    if not present or wanted == "all":
        return []
    chosen = chosen_splits(present, wanted, annotations.source)
    annotations.entries = [entry for entry in entries if entry.split in chosen]
    if strays := [entry.names[0] for entry in entries if entry.split is None]:
        logger.warning(
            f"{annotations.source}: {len(strays):,} images in no split are left out: {listing(strays, 3)}"
        )
    if others := sorted(present - chosen):
        logger.warning(
            f"{annotations.source}: reading the {len(annotations.entries):,} images of "
            f"{listing(sorted(chosen))}, and not {listing(others)}. --split chooses another."
        )
    return [entry for entry in entries if entry.split not in chosen]


def _joined(parts: list[Annotations]) -> Annotations:
    if len(parts) == 1:
        return parts[0]
    # Each part numbers its images anew.
    entries = [replace(entry, source_id=None) for part in parts for entry in part.entries]
    return replace(
        parts[0],
        entries=entries,
        classes=[name for part in parts for name in part.classes],
        category_ids={},
    )
