import logging

import pytest


@pytest.fixture
def said(caplog, monkeypatch):
    """The readers' lines, whatever an earlier test did to the loggers above them."""
    logger = logging.getLogger("casd.data")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    return caplog
