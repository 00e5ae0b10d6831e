"""The one way to write a file, and the one rule for it.

The product replaces or deletes only what it wrote itself and nobody has changed since. A folder's ledger, a
hidden file in it, says what that is. A line goes into the ledger before its file takes its place, so the
ledger is right whenever a process is killed, and a reader sees the old file or the new one, never a part.
"""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from casd.errors import InputError, listing

LEDGER = ".casd-ledger"
RESULT = "result"  # the kind of every file that is not part of a data set


class Version(NamedTuple):
    size: int
    digest: str


@dataclass(slots=True)
class History:
    """What the ledger says of one file."""

    kind: str = RESULT
    grows: bool = False  # it is a log, which may go on beyond its recorded size
    versions: list[Version] = field(default_factory=list)


class OutputFolder:
    """A folder to write into. Names are relative to it, with forward slashes.

    Call `check` with every name before long work. `write` applies the rule again, file by file.
    """

    def __init__(self, path: Path, kind: str = RESULT) -> None:
        self.path, self.kind = path, kind
        self._histories: dict[str, History] = {}
        self._read_up_to = 0

    def written(self) -> dict[str, History]:
        """Every file that the product has written here, though it may since have been changed or deleted."""
        with suppress(FileNotFoundError, NotADirectoryError), (self.path / LEDGER).open("rb") as ledger:
            ledger.seek(self._read_up_to)
            for line in ledger:
                if line.endswith(b"\n"):
                    self._read_up_to += len(line)
                    self._learn(line)
        return self._histories

    def foreign(self, names: Iterable[str]) -> list[str]:
        """Those of the names that exist and are not the product's own, unchanged."""
        present = [name for name in names if os.path.lexists(self.path / name)]
        written = self.written() if present else {}
        return [name for name in present if not _is_unchanged(self.path / name, written.get(name))]

    def check(self, names: Iterable[str]) -> None:
        """Refuse unless all these files can be written."""
        names = list(names)
        for folder in {self.path, *((self.path / name).parent for name in names)}:
            self._check_folder(folder)
        self._refuse(self.foreign(names))

    @contextmanager
    def write(self, name: str, durable: bool = False) -> Iterator[BinaryIO]:
        """Open a file that takes its place once it is whole. `durable` also survives a power cut."""
        with self.draft(name, durable) as draft, draft.open("wb") as file:
            yield file

    def write_text(self, name: str, text: str) -> None:
        with self.write(name) as file:
            file.write(text.encode())

    @contextmanager
    def draft(self, name: str, durable: bool = False) -> Iterator[Path]:
        """`write`, for a library that wants a path. The path has the suffix of `name`."""
        target = self.path / name
        with draft_beside(target) as draft:
            yield draft
            version = _version(draft)
            if self.foreign([name]):
                if target.is_file() and _version(target) == version:
                    return  # it says the same already
                self._refuse([name])
            self._record(name, version, durable=durable)
            if durable:
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            draft.replace(target)

    @contextmanager
    def appending(self, *names: str) -> Iterator[None]:
        """Hold files that are added to in place, as logs are. Any other change goes through `write`."""
        self.check(names)
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        self.adopt(names, grows=True)
        try:
            yield
        finally:
            with suppress(OSError):  # the first record still holds
                self.adopt([name for name in names if (self.path / name).exists()], grows=True)

    def adopt(self, names: Iterable[str], grows: bool = False) -> None:
        """Record files as the product's own, as they are now."""
        for name in names:
            path = self.path / name
            self._record(name, _version(path if path.exists() else Path(os.devnull)), grows)

    def vouch_for(self, name: str, contents: bytes) -> None:
        """Record that the product once wrote this, whatever the file holds now."""
        self._record(name, Version(len(contents), hashlib.sha256(contents).hexdigest()[:32]))

    def delete(self, names: Iterable[str]) -> None:
        names = list(names)
        self._refuse(self.foreign(names))
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def _check_folder(self, folder: Path) -> None:
        existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not existing.is_dir():
            raise InputError(f"{existing} is a file, not a folder.")
        if not folder.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{folder} leads outside {self.path}, so nothing was written.")
        if not os.access(existing, os.W_OK):
            raise InputError(f"{existing} cannot be written to. Give another folder.")

    def _refuse(self, foreign: list[str]) -> None:
        if foreign:
            raise InputError(
                f"This would replace {listing(foreign)} in {self.path}, which CASD did not write or which "
                "has been changed since. Move that away, or write somewhere else."
            )

    def _record(self, name: str, version: Version, grows: bool = False, durable: bool = False) -> None:
        line = json.dumps([name, self.kind, grows, *version])
        with (self.path / LEDGER).open("ab", buffering=0) as ledger:
            # One write, so that processes can share a ledger. The first newline ends a line that was cut.
            ledger.write(f"\n{line}\n".encode())
            if durable:
                os.fsync(ledger.fileno())

    def _learn(self, line: bytes) -> None:
        if line.isspace():
            return
        with suppress(ValueError, TypeError):  # cut short by a full disk
            name, kind, grows, size, digest = json.loads(line)
            history = self._histories.setdefault(name, History())
            history.kind = kind
            if grows:
                history.grows, history.versions = True, []
            history.versions.append(Version(size, digest))


def atomic_write(path: Path, durable: bool = False) -> AbstractContextManager[BinaryIO]:
    """`OutputFolder.write`, for a file whose own folder holds the ledger."""
    return OutputFolder(path.parent).write(path.name, durable)


def write_text(path: Path, text: str) -> None:
    OutputFolder(path.parent).write_text(path.name, text)


def check_file(path: Path) -> None:
    """Refuse, before long work, what `atomic_write` would refuse after it."""
    OutputFolder(path.parent).check([path.name])


@contextmanager
def draft_beside(target: Path) -> Iterator[Path]:
    """A hidden name in the target's folder, whose file is deleted unless it is renamed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(8)}.partial{target.suffix}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def is_draft(name: str) -> bool:
    return re.fullmatch(r"\.[0-9a-f]{16}\.partial(\.\w+)?", name) is not None


def _is_unchanged(path: Path, history: History | None) -> bool:
    if history is None or path.is_symlink() or not path.is_file():
        return False
    if history.grows:
        return any(_version(path, version.size) == version for version in history.versions)
    return _version(path) in history.versions


def _version(path: Path, limit: int = 2**63) -> Version:
    """The size and digest of a file, or of its first `limit` bytes."""
    size, digest = 0, hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(min(2**18, limit - size)):
            size += len(block)
            digest.update(block)
    return Version(size, digest.hexdigest()[:32])
