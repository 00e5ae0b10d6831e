from dataclasses import replace

import numpy as np
import pytest
import torch

from casd.config import read_config, shipped_configs
from casd.data.records import as_record
from casd.data.sample import collate
from casd.engine.trainer import Trainer
from casd.modeling.regions import block_outputs
from tests.devices import needs_cuda, no_synchronisation
from tests.modeling.cases import HEIGHT, WIDTH, random_sample
from tests.modeling.models import NO_DROPOUT, detect, draw_record, gradients, tiny_model
from tests.reference import losses as plain
from tests.reference import mining

OICR = "mil refine_1 refine_2 refine_3"
RELEASE = "mil refine_1 refine_2 box_1 box_2"
LOSSES = {
    "wsddn_vgg16": "mil spatial",
    "oicr_vgg16": OICR,
    "pcl_vgg16": OICR,
    "cap_srn_vgg16": OICR,
    "mist_vgg16": f"{OICR} box_1 box_2 box_3",
    "casd_vgg16": f"{RELEASE} iw lw",
    "casd_r50": f"{RELEASE} iw lw",
    "casd_release_vgg16": RELEASE,
}
RECIPES = [*LOSSES, "voc"]
REGION_CONFIGS = [name for name in shipped_configs() if read_config(name).DATALOADER.MAPPER == "RegionMapper"]


def expected_losses(name, cfg):
    branches = range(1, len(cfg.MODEL.REFINE.MINERS) + 1)
    whole_of_casd = "mil iw lw " + " ".join(f"refine_{k} box_{k}" for k in branches)
    recipe = name.removesuffix("_coco").removesuffix("_frozen")
    return {f"loss_{loss}" for loss in LOSSES.get(recipe, whole_of_casd).split()}


@pytest.fixture(autouse=True)
def true_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, "float32") for name in REGION_CONFIGS] + [(name, "bfloat16") for name in RECIPES],
)
def test_every_config_trains_and_detects(name, precision):
    cfg, model = tiny_model(name, MODEL__PRECISION=precision)
    trainer = Trainer(cfg, model, {})
    # Distributed training hangs if a step leaves any parameter without a gradient.
    for step, (tags, count) in enumerate([((0, 2), 30), ((), 20), ((1,), 1)]):
        ((_, losses),) = trainer.step(step, [draw_record(cfg, model, tags, count, step, step / 3)])
        assert set(losses) == expected_losses(name, cfg)
        assert all(value.isfinite() and value.dtype == torch.float32 for value in losses.values())
        assert all(gradient.isfinite().all() for gradient in gradients(model).values())

    for found in detect(model, [draw_record(cfg, model, (), count) for count in (20, 7)]):
        assert len(found.scores) and found.scores.dtype == found.boxes.dtype == np.float32
        assert (np.diff(found.scores) <= 0).all() and set(found.classes) <= {0, 1, 2}
        assert (found.boxes >= 0).all() and (found.boxes <= [WIDTH, HEIGHT] * 2).all()


@pytest.mark.parametrize("name", RECIPES)
def test_a_batch_gives_the_gradient_and_detections_of_its_images_alone(name):
    cfg, model = tiny_model(name, MODEL__INVERTED_ATTENTION__MIN_DROP=0.0, **NO_DROPOUT)
    records = [draw_record(cfg, model, (0, 2), 20, seed=1), draw_record(cfg, model, (1,), 9, seed=2)]
    results = []
    for parts in ([records], [records[:1], records[1:]]):
        model.zero_grad()
        for part in parts:
            (sum(model(part).values()) / len(parts)).backward()
        results.append(gradients(model))
    for key, together in results[0].items():
        assert (together - results[1][key]).norm() <= 2e-3 * together.norm() + 1e-6, key
    together, alone = detect(model, records)[1], detect(model, records[1:])[0]
    np.testing.assert_allclose(together.scores[0], alone.scores[0], rtol=1e-4)


@pytest.mark.parametrize("name", ["voc", "casd_vgg16", "casd_r50"])
@pytest.mark.parametrize("loss", ["loss_iw", "loss_lw"])
def test_each_distillation_loss_reaches_the_blocks(name, loss):
    cfg, model = tiny_model(
        name,
        MODEL__DISTILL__IW_WEIGHT=1.0,
        MODEL__DISTILL__LW_WEIGHT=1.0,
        MODEL__BACKBONE__NUM_BLOCKS=2,
        INPUT__VIEWS=((0, False), (1, True)),
    )
    model([draw_record(cfg, model, (1,))])[loss].backward()
    for block in model.backbone.blocks:
        assert any(parameter.grad.any() for parameter in block.parameters())


def test_the_papers_total_loss_matches_the_reference():
    _, model = tiny_model(
        "casd_vgg16",
        MODEL__INVERTED_ATTENTION__ENABLED=False,
        MODEL__ROI_HEADS__BATCH_SIZE_PER_IMAGE=0,
        MODEL__ROI_BOX_HEAD__INIT_STD=0.3,
        MODEL__DISTILL__IW_WEIGHT=0.3,
        MODEL__DISTILL__LW_WEIGHT=0.7,
        **NO_DROPOUT,
    )
    tags, backbone, heads = (0, 2), model.backbone, model.roi_heads.requires_grad_(False)
    sample = random_sample(8, tags)
    ours, boxes, view_boxes = (
        model([as_record(sample)]),
        sample.proposals.boxes.tolist(),
        sample.place(sample.proposals.boxes),
    )
    frozen = model._freeze(sample.views)
    features, batch = [view.frozen() for view in frozen], collate([sample], model.device)
    pooled = model.pooler(block_outputs(backbone, frozen), backbone.strides, batch, attend=False).pooled
    fc7 = torch.stack([backbone.box_head(view) for view in pooled[0]]).detach()

    def outputs(layer):
        return layer(fc7).cpu().double()

    def attention(v, r, q):
        block = backbone(features[v][None])[q][0].detach().cpu().double()
        one = plain.attention(block, (view_boxes[v, r] / (4, 8, 16)[q]).tolist(), 7)
        return one.flip(-1) if sample.views[v].flipped else one

    maps = torch.stack([attention(*index) for index in np.ndindex(3, 8, 3)]).view(3, 8, 3, 7, 7)
    streams = list(zip(outputs(heads.classify), outputs(heads.detect), strict=True))
    expected = {
        "loss_mil": 0.05 * sum(plain.mil(*view, tags) for view in streams) / 3,
        "loss_iw": 0.3 * 2 * sum(plain.distance_to_maximum(maps[:, r, -1]) for r in range(8)) / 8,
        "loss_lw": 0.7 * 2 * sum(map(plain.distance_to_maximum, maps.flatten(0, 1))) / 8 / 3,
    }
    scores = sum(plain.wsddn_scores(*view) for view in streams) / 3
    for k in range(2):
        seeds = {r: (tags[t], w) for r, (t, w) in mining.oicr(boxes, scores[:, tags].T.tolist()).items()}
        labels, logits = plain.assign(boxes, seeds, 3), outputs(heads.branches[k])
        views = zip(outputs(heads.regressors[k]).view(3, 8, 3, 4), view_boxes.tolist(), strict=True)
        expected[f"loss_refine_{k + 1}"] = 0.1 * sum(plain.refinement(view, labels) for view in logits) / 3
        expected[f"loss_box_{k + 1}"] = (
            0.1 * sum(plain.box_regression(*view, labels, 3) for view in views) / 3
        )
        scores = plain.softmax(logits, 2).mean(0)
    for name, value in expected.items():
        assert ours[name].item() == pytest.approx(float(value), rel=1e-3), name


def test_a_mirrored_photo_gives_mirrored_detections():
    _, model = tiny_model("voc", MODEL__REFINE__BOX_WEIGHT=1.0)
    for regressor in model.roi_heads.regressors:
        torch.nn.init.normal_(regressor.weight, std=0.3)
    sample = random_sample(12, ())
    views = [view._replace(size=(56, 42), data=view.data[:, :42, :56]) for view in sample.views[:2]]

    def mirror(boxes):
        return (boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [WIDTH, 0, WIDTH, 0]).astype(np.float32)

    # The same pixels are the mirrored photo's views, with each flip reversed.
    mirrored = replace(
        sample,
        views=[one._replace(view=one.view._replace(flipped=not one.flipped)) for one in views],
        proposals=sample.proposals._replace(boxes=mirror(sample.proposals.boxes)),
    )
    found, found_mirrored = detect(model, [as_record(replace(sample, views=views)), as_record(mirrored)])
    np.testing.assert_allclose(mirror(found_mirrored.boxes[:1]), found.boxes[:1], atol=1e-2)


@needs_cuda
@pytest.mark.parametrize("name", RECIPES)
def test_a_step_never_waits_for_the_gpu(name):
    cfg, model = tiny_model(name, MODEL__PRECISION="auto", SOLVER__IMS_PER_PASS=2)
    records = [draw_record(cfg, model, (0, 2), 20), draw_record(cfg, model, (), 9)]
    trainer = Trainer(cfg, model, {})
    trainer.step(0, records)  # compiles kernels and makes the optimiser's state
    with no_synchronisation():
        trainer.step(1, records)
