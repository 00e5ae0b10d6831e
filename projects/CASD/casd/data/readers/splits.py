"""Telling the training part of a data set from the held-out part by name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from casd.data.readers.entries import class_name
from casd.errors import InputError, listing

HELD_OUT = "held out"  # asks for val or, failing that, test

_ROLES = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_RARER_ROLES = {"dev": "val", "eval": "val", "evaluation": "val", "holdout": "test"}  # only as whole names
_FILLER = re.compile(r"set|data|images?|imgs?|photos|pics|files|split|folder|labels|annotations|obj|[\W\d_]")


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """The split that a name such as `Valid`, `train2017` or `training_set` stands for, and nothing else."""
    word = _FILLER.sub("", class_name(name))
    return _ROLES.get(word) or _RARER_ROLES.get(word)


def split_mentioned(name: str) -> str | None:
    """The split in a name such as `instances_val2017.json`."""
    words = re.findall("[a-z]+", name.lower())
    return next((_ROLES[word] for word in words if word in _ROLES), None) or split_named(
        name.split(".")[0].split("/")[0]
    )


def split_of_path(name: str) -> str | None:
    """The split of the first folder in a relative path that names one."""
    return next(filter(None, map(split_named, name.split("/")[:-1])), None)


def split_folders(names: Iterable[str]) -> dict[str, str]:
    """The split of each folder that names one, or that differs from another only by one: `seg_train`."""
    names = list(names)
    families = defaultdict(list)
    for name in names:
        words = re.findall(r"[^\W\d_]+", name.lower())
        if len(rest := tuple(word for word in words if word not in _ROLES)) < len(words):
            families[rest].append(name)
    related = {
        name for family in families.values() if len(set(map(split_mentioned, family))) > 1 for name in family
    }
    found = {name: split_mentioned(name) if name in related else split_named(name) for name in names}
    return {name: split for name, split in found.items() if split}


def chosen_splits(present: Collection[str], wanted: str, source: object) -> set[str]:
    """Which of the splits that are present to read. A lone one serves for both training and evaluation."""
    if wanted == "all" or (len(present) == 1 and wanted in ("train", HELD_OUT)):
        return set(present)
    for split in ["val", "test"] if wanted == HELD_OUT else [wanted]:
        if split in present:
            return {split}
    raise InputError(
        f"{source}: has no {wanted} split, only {listing(sorted(present))}. Choose with --split."
    )


def pick(splits: dict[str, str], wanted: str, source: object) -> list[str]:
    """Of names, each with its split, those to read."""
    chosen = chosen_splits(set(splits.values()), wanted, source)
    return [name for name, split in splits.items() if split in chosen]


def splits_of_paths(names: Sequence[str]) -> list[str | None]:
    """Each file's split. VOC has a class named train, so one such folder among others proves nothing."""
    splits = list(map(split_of_path, names))
    return splits if all(splits) or len(set(splits) - {None}) > 1 else [None] * len(names)
