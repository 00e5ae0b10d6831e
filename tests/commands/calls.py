"""Calling the `casd` command in this process, and reading what it leaves."""

import json

from casd import cli


def casd_command(*arguments):
    """The exit status."""
    try:
        cli.main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    return 0


def read_detections(folder):
    return json.loads((folder / "detections.json").read_text())


def read_results(folder):
    return json.loads((folder / "results.json").read_text())


def visible_files(folder):
    """Each file's name and bytes."""
    paths = (path for path in sorted(folder.rglob("[!.]*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
