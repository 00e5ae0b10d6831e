"""`casd check`, which needs neither PyTorch nor Detectron2."""

import json
import logging
from argparse import Namespace

from casd.data import check
from casd.data.catalog import load_dataset
from casd.data.options import DEFAULTS

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    dataset = load_dataset(args.data, DEFAULTS.with_arguments(args))
    print(json.dumps(check.as_json(dataset), indent=1) if args.json else check.summary(dataset))
    for warning in check.warnings(dataset):
        logger.warning(warning)
