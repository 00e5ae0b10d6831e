"""Starting tiny runs, and reading what they leave."""

import json
import subprocess
import sys
from pathlib import Path

import torch

from casd.engine.distributed import Cluster
from casd.engine.scoring import configured_splits
from casd.engine.training import train
from tests.tiny import tiny_config

TRAIN_NET = Path(__file__).parents[2] / "tools" / "train_net.py"


def run_config(data, folder, name="voc", **settings):
    # Only the CPU promises the same bits twice.
    defaults = {"DATASETS__TRAIN": (str(data),), "OUTPUT_DIR": str(folder), "MODEL__DEVICE": "cpu"}
    return tiny_config(name, **defaults | settings)


def run(data, folder, name="voc", resume=False, **settings):
    cfg = run_config(data, folder, name, **settings)
    train(cfg, configured_splits(cfg, "TRAIN"), configured_splits(cfg, "TEST"), Cluster(), resume)
    return folder


def config_file(data, folder, **settings):
    path = folder.with_suffix(".yaml")
    path.write_text(run_config(data, folder, **settings).dump())
    return path


def start_train_net(config, *arguments):
    command = [sys.executable, TRAIN_NET, "--config-file", config, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def weights(folder):
    return torch.load(folder / "model_final.pth", weights_only=True)["model"]


def assert_same_weights(first, second, tolerance=0):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=tolerance)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.json").read_text().splitlines()]


def losses(folder):
    return [{key: value for key, value in line.items() if "loss" in key} for line in metrics(folder)]


def detections(folder):
    (path,) = folder.glob("inference/*/detections.json")
    return json.loads(path.read_text())
