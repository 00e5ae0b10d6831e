"""Tiny detectors, and records for them."""

from unittest.mock import patch

import numpy as np
import torch
from detectron2.modeling import build_model
from PIL import Image
from timm.models import vgg

from casd.data.mapper import MultiViewMapper
from casd.data.records import as_detections
from casd.data.sample import Proposals
from casd.data.seeds import Seeds
from casd.data.views import LoadedImage
from casd.features import FeatureStore
from tests.modeling.cases import HEIGHT, WIDTH, random_boxes
from tests.tiny import tiny_config

NARROW_VGG = [width if width == "M" else width // 16 for width in vgg.cfgs["vgg16"]]
NO_DROPOUT = {"MODEL__BACKBONE__DROPOUT": 0.0, "MODEL__ROI_BOX_HEAD__DROPOUT": 0.0}


def tiny_model(name, **settings):
    cfg = tiny_config(name, **{"MODEL__ROI_HEADS__NUM_CLASSES": 3} | settings)
    torch.manual_seed(0)
    with patch.dict(vgg.cfgs, vgg16=NARROW_VGG):
        model = build_model(cfg)
    for layer in model.backbone.box_head.modules():
        if isinstance(layer, torch.nn.Linear):  # timm's first fc6 is too faint to tell proposals apart
            torch.nn.init.kaiming_normal_(layer.weight)
    return cfg, model


def draw_record(cfg, model, tags, count=20, seed=0, share_done=0.7):
    rng = np.random.default_rng(seed)
    photo = Image.fromarray(rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8))
    image = LoadedImage("photo.jpg", None, WIDTH, HEIGHT, tags, photo=photo)
    boxes = random_boxes(count, rng) + rng.uniform(0, 3, (count, 1)).astype(np.float32) * [1, 0, 1, 0]
    proposals = Proposals(boxes.astype(np.float32), rng.random(count, np.float32))
    seeds = Seeds(random_boxes(len(tags), rng), tags, np.ones(len(tags)))
    mapper = MultiViewMapper(cfg, FeatureStore(model.backbone, 0).load, model.draw_proposals)
    return mapper(image, proposals, seeds, rng, share_done)


def detect(model, records):
    return [as_detections(output["instances"]) for output in model.eval()(records)]


def gradients(model):
    return {name: p.grad.clone() for name, p in model.named_parameters() if p.requires_grad}
