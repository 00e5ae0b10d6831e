"""Which photos show none of the classes, and which nobody has labelled."""

import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from casd.data.images import files_below, is_image
from casd.data.readers.cells import yes_or_no
from casd.data.readers.entries import Annotations, Entry, Request, class_name
from casd.data.readers.splits import split_of_path
from casd.errors import listing

logger = logging.getLogger(__name__)

_MEANS_NOTHING = re.compile(
    r"empty|blank|none|null|false|nothing|bg|backgrounds?|neg|negatives?|unlabell?ed|untagged|notlabell?ed"
    r"|no(label|tag|class|object|animal|defect|finding|detection)s?"
)
_NOT_PHOTOS = re.compile(r"segmentation|visuali[sz]ation|(^|/)masks/")


def drop_empty_classes(annotations: Annotations, keep: Collection[str]) -> None:
    """Take out the names, such as `empty`, by which people say that a photo has no tag."""
    used = {label.name for entry in annotations.entries for label in entry.labels}
    kept = set(map(class_name, keep))
    names = set(filter(_means_nothing, used.union(annotations.classes)))
    if annotations.may_be_answers and len(used) == 2 and set(map(yes_or_no, used)) == {True, False}:
        names |= {name for name in used if not yes_or_no(name)}
    names = {name for name in names if class_name(name) not in kept}
    if names:
        names -= _drawn_among_others(annotations.entries)
    if not names:
        return
    count = 0
    for entry in annotations.entries:
        labels = [label for label in entry.labels if label.name not in names]
        count += bool(entry.labels) and not labels
        entry.labels = labels
    annotations.classes = [name for name in annotations.classes if name not in names]
    shown = sorted(set(map(class_name, names)))
    logger.warning(
        f"Read as no tag, and not as a class: {listing(shown)}. That makes {count:,} images negatives. "
        f"--keep-class {shown[0]!r} makes it a class."
    )


def _means_nothing(name: str) -> bool:
    return bool(_MEANS_NOTHING.fullmatch(re.sub(r"[\W_]", "", class_name(name))))


def _drawn_among_others(entries: Sequence[Entry]) -> set[str]:
    """A box among other boxes marks a thing, such as an empty parking space."""
    drawn = ([label for label in entry.labels if label.box] for entry in entries)
    return {
        label.name
        for labels in drawn
        if len({tuple(one.box or ()) for one in labels}) > 1
        for label in labels
    }


def photos_without_a_file(annotations: Annotations, other_splits: Sequence[Entry]) -> list[Entry]:
    """The photos that lie with the labelled ones, where each should have a label file of its own."""
    labelled = {entry.path for entry in annotations.entries if entry.path}
    splits = {entry.split for entry in annotations.entries}
    elsewhere = {Path(entry.names[0]).stem for entry in other_splits}
    photo_folders = sorted({path.parent for path in labelled})
    found: dict[Path, Entry] = {}
    for folder, depth in [(annotations.home, 32), *((folder, 0) for folder in photo_folders)]:
        for name in filter(is_image, files_below(folder, depth)):
            path, split = folder / name, split_of_path(name)
            in_other_split = split not in splits if split and other_splits else path.stem in elsewhere
            if path not in labelled and not in_other_split and not _NOT_PHOTOS.search(name.lower()):
                found.setdefault(path, Entry([name], path=path, labelled=False))
    return list(found.values())


def drop_unlabelled(annotations: Annotations, request: Request) -> None:
    unlabelled = [entry.names[0] for entry in annotations.entries if not entry.labelled]
    if unlabelled and not request.unlabelled_as_negatives:
        annotations.entries = [entry for entry in annotations.entries if entry.labelled]
        logger.warning(
            f"{annotations.source}: {len(unlabelled):,} photos have not been labelled and are left out: "
            f"{listing(unlabelled, 3)}. --unlabelled-as-negatives makes them negatives."
        )
