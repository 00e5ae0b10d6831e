"""Detectron2's log: whole in a file, and on the terminal whole or as warnings only."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from detectron2.utils import comm

from casd.engine.run_folder import LOG_FILE, open_run_folder


@contextmanager
def logging_to(folder: Path, verbose: bool) -> Iterator[None]:
    held = open_run_folder(folder).appending(LOG_FILE) if comm.is_main_process() else nullcontext()
    with held, _handling_logs(folder, verbose):
        yield


@contextmanager
def _handling_logs(folder: Path, verbose: bool) -> Iterator[None]:
    handlers: list[logging.Handler] = [logging.NullHandler()]
    if comm.is_main_process():
        terminal, file = (
            logging.StreamHandler(sys.stdout),
            logging.FileHandler(folder / LOG_FILE, encoding="utf-8"),
        )
        terminal.setLevel(logging.INFO if verbose else logging.WARNING)
        file.setFormatter(logging.Formatter("[%(asctime)s %(name)s] %(message)s", "%m/%d %H:%M:%S"))
        terminal.setFormatter(file.formatter if verbose else logging.Formatter("Warning: %(message)s"))
        handlers = [terminal, file]
    loggers = [logging.getLogger(name) for name in ("casd", "detectron2", "fvcore")]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.handlers, logger.propagate = handlers, False
    try:
        yield
    finally:
        for logger in loggers:
            logger.handlers, logger.propagate = [], True
        for handler in handlers:
            handler.close()
