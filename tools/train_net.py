#!/usr/bin/env python
"""Train or evaluate a detector, with Detectron2's usual flags."""

from argparse import Namespace

from casd.allocator import keep_freed_memory
from casd.config import read_config
from casd.engine.distributed import Cluster
from casd.engine.scoring import configured_splits, evaluate_weights
from casd.engine.training import train
from casd.errors import exiting_on_failure


def main(args: Namespace) -> None:
    cfg = read_config(args.config_file, args.opts)
    cluster = Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    tests = configured_splits(cfg, "TEST")
    if args.eval_only:
        evaluate_weights(cfg, tests, cluster)
    else:
        train(cfg, configured_splits(cfg, "TRAIN"), tests, cluster, args.resume, verbose=True)


if __name__ == "__main__":
    from detectron2.engine import default_argument_parser  # after casd, which filters its warning

    keep_freed_memory()
    parser = default_argument_parser()
    parser.set_defaults(dist_url="auto")  # a free port, so that two runs can share a machine
    with exiting_on_failure():
        main(parser.parse_args())
