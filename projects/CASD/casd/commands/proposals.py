"""`casd proposals`."""

from argparse import Namespace

from detectron2.modeling import build_model

from casd.config import read_config
from casd.data.catalog import load_dataset
from casd.data.options import DEFAULTS
from casd.engine.preparation import fill_caches
from casd.features import FeatureStore
from casd.files import check_file
from casd.limits import MAX_PROPOSALS
from casd.proposals.files import read_proposals, write_proposals
from casd.proposals.store import ProposalStore


def run(args: Namespace) -> None:
    check_file(args.out)
    images = load_dataset(args.data, DEFAULTS.with_arguments(args)).images
    if args.source:
        found = read_proposals(args.source, images)
    else:
        cfg = read_config("voc", ["PROPOSALS.GENERATOR", args.generator, *args.settings])
        if args.generator != "grouping":
            cfg.MODEL.BACKBONE.PRETRAINED = ""  # only grouping looks at features
        store = ProposalStore(cfg, FeatureStore(build_model(cfg).backbone, budget_gb=0), MAX_PROPOSALS)
        fill_caches(images, [], store)
        found = [(store.get(image).boxes, None) for image in images]
    write_proposals(args.out, images, found)
    print(f"Proposals for {len(images)} images are in {args.out}.")
