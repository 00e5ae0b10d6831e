"""The options that settle how DATA is read, on the command line and in a config."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

# These say where one DATA lies, so they are given with it and no config holds them.
_GIVEN_WITH_DATA = ("images", "split")


@dataclass(frozen=True)
class ReadOptions:
    """`add_read_options` says what each field means. Empty ones leave the choice to the reader."""

    images: Path | None = None
    split: str = ""
    encoding: str = ""
    image_column: str = ""
    tag_columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    tag_separator: str = ""
    min_confidence: float = 0.0
    class_level: int = 0
    keep_classes: tuple[str, ...] = ()
    unlabelled_as_negatives: bool = False

    @classmethod
    def from_config(cls, node: Mapping[str, Any]) -> Self:
        """From `cfg.DATASETS.READ`."""
        return cls()._with({key.lower(): value for key, value in node.items()})

    def as_config(self) -> dict[str, Any]:
        """The keys and values of `cfg.DATASETS.READ`."""
        return {name.upper(): value for name, value in vars(self).items() if name not in _GIVEN_WITH_DATA}

    def with_arguments(self, args: Namespace) -> Self:
        """These options, with those that were given on the command line in their place."""
        return self._with({field.name: getattr(args, field.name) for field in fields(self)})

    def keeping(self, classes: list[str]) -> Self:
        """For a trained run, whose classes stay classes whatever they are called."""
        return replace(self, keep_classes=(*self.keep_classes, *classes))

    def _with(self, values: Mapping[str, Any]) -> Self:
        given: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in values.items()
            if value
        }
        return replace(self, **given)


DEFAULTS = ReadOptions()


def add_read_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading DATA").add_argument
    add("--images", type=Path, metavar="DIR", help="where the images are, if not near DATA")
    add("--split", choices=("train", "val", "test", "all"), help="the part to read, where DATA has several")
    add("--encoding", metavar="NAME", help="of text that is not Unicode, such as cp1252 or gbk")
    add("--image-column", metavar="NAME", help="the column of a table that names the images")
    add(
        "--tag-column",
        dest="tag_columns",
        action="append",
        metavar="NAME",
        help="a column that holds tags, or 0 and 1 for a class of that name; may be repeated",
    )
    add(
        "--tag-separator", metavar="TEXT", help="what divides the tags in a cell: `space`, `none` or any text"
    )
    add(
        "--ignore-column",
        dest="ignore_columns",
        action="append",
        metavar="NAME",
        help="a column to pass over; may be repeated",
    )
    add("--min-confidence", type=float, metavar="C", help="the least confidence at which a row is a tag")
    add(
        "--class-level",
        type=int,
        choices=range(1, 5),
        metavar="N",
        help="take the tags from the folders N deep, and pass over annotation files",
    )
    add(
        "--keep-class",
        dest="keep_classes",
        action="append",
        metavar="NAME",
        help="read a name such as `empty` or `background` as a class, not as no tag; may be repeated",
    )
    add(
        "--unlabelled-as-negatives",
        action="store_true",
        help="read photos that nobody has labelled as showing none of the classes",
    )
