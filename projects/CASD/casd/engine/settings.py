"""A setting that a user changes is honoured or refused.

No list says which of Detectron2's keys act here. A run's config notes each key that is read from it. Once the
run's parts are built, a key that was changed and never read can have no effect.
"""

import json
import logging
from collections import defaultdict
from typing import Any, Self

from detectron2.config import CfgNode, get_cfg

from casd.config import default_config, flatten, read_config, shipped_configs
from casd.engine.checkpoints import Checkpoint, config_of
from casd.engine.validation import check_config
from casd.errors import InputError, listing

logger = logging.getLogger(__name__)

TRAINING_ONLY = ("SOLVER.", "DATALOADER.", "CUDNN_BENCHMARK")  # which a config for both may hold when scoring


class KeysRead(set[str]):
    def __deepcopy__(self, memo: dict) -> Self:
        return self  # so that a read from a clone of the config counts too


class WatchedConfig(CfgNode):
    """A config that adds the full name of each key that is read to `keys_read`."""

    def __getitem__(self, key: str) -> Any:
        self.keys_read.add(self.prefix + key)
        return super().__getitem__(key)


def watched(node: CfgNode, keys_read: KeysRead, prefix: str = "") -> WatchedConfig:
    copy = WatchedConfig(new_allowed=node.is_new_allowed())
    copy.__dict__.update(keys_read=keys_read, prefix=prefix)  # as attributes: assigning would make them keys
    for key, value in node.items():
        copy[key] = watched(value, keys_read, f"{prefix}{key}.") if isinstance(value, CfgNode) else value
    return copy


def resolve(cfg: CfgNode, processes: int | None = None) -> WatchedConfig:
    """The checked config that a run goes by. `processes` is the number that will train."""
    cfg = watched(cfg, KeysRead())
    check_config(cfg)
    if cfg.SOLVER.AMP.ENABLED:
        cfg.MODEL.PRECISION = "bfloat16"
    if processes and cfg.SOLVER.REFERENCE_WORLD_SIZE:
        from detectron2.engine import DefaultTrainer  # slow to import

        cfg = DefaultTrainer.auto_scale_workers(cfg, processes)
    return cfg


def refuse_unread(cfg: WatchedConfig, checkpoint: Checkpoint | None = None, training: bool = True) -> None:
    """Call this once the parts are built. What `checkpoint` was trained with does not count as a change."""
    stock = get_cfg()
    stock_keys = dict(flatten(stock))
    # A section that Detectron2 lacks belongs to one part, which may keep it and read it later.
    stock_sections = set(map(_section, stock_keys))
    changed = _changed(cfg, [default_config(), *([config_of(checkpoint)] if checkpoint else [])])
    unread = [key for key in changed if key not in cfg.keys_read and _section(key) in stock_sections]
    if checkpoint:
        unread = [key for key in unread if key != "MODEL.WEIGHTS"]  # the checkpoint takes its place
    if not training:
        unread = [key for key in unread if not key.startswith(TRAINING_ONLY)]
    if not unread:
        return

    # A config inherits keys for the parts that it switches off, so a key of some recipe is no mistake.
    recipes = [read_config(name) for name in shipped_configs()]
    in_recipes = {key for recipe in recipes for key in _changed(recipe, [stock])}
    if dead := [key for key in unread if key in stock_keys and key not in in_recipes]:
        raise InputError(f"{listing(dead)} would have no effect: no part of this run reads it. Remove it.")
    if training and (idle := [key for key in _changed(cfg, recipes) if key in unread]):
        logger.warning(f"{listing(idle)} has no effect: it belongs to a part that this config does not use.")


def _section(key: str) -> str:
    return key.rpartition(".")[0]


def _changed(cfg: CfgNode, others: list[CfgNode]) -> list[str]:
    """The keys whose value none of `others` has. As JSON, a tuple equals the list that YAML makes of it."""
    known = defaultdict(set)
    for other in others:
        for key, value in flatten(other):
            known[key].add(json.dumps(value))
    return [key for key, value in flatten(cfg) if json.dumps(value) not in known[key]]
