"""A detector that is trained from tags finds things, through our tools and through Detectron2's."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

import casd
from casd.data.catalog import load_dataset
from casd.engine.seeding import Seeding
from casd.errors import InputError
from casd.modeling.boxes import pairwise_iou
from tests.blocks import SIDE
from tests.engine.examples import GOOD_AP50, SCORING, TRAINING
from tests.engine.runs import metrics, run
from tests.modeling.models import NO_DROPOUT


def train(blocks, folder):
    """Agreement is off, so that the class maps cannot make up for heads that have learnt nothing."""
    return run(
        blocks[0],
        folder,
        DATASETS__TEST=(str(blocks[1]),),
        INPUT__MIN_SIZE_TRAIN=(SIDE,),
        INPUT__MIN_SIZE_TEST=SIDE,
        INPUT__VIEWS=((0, False),),
        TEST__AUG__ENABLED=False,
        TEST__CLASS_MAP_AGREEMENT=0.0,
        MODEL__INVERTED_ATTENTION__ENABLED=False,
        MODEL__BACKBONE__BLOCK_CHANNELS=32,
        MODEL__ROI_BOX_HEAD__FC_DIM=128,
        PROPOSALS__PER_STEP=48,
        PROPOSALS__JITTERED_SEEDS=8,
        DATASETS__PRECOMPUTED_PROPOSAL_TOPK_TRAIN=100,
        DATASETS__PRECOMPUTED_PROPOSAL_TOPK_TEST=100,
        LABELLER__CLASS_MAPS__TAG_STEPS=40,
        LABELLER__CLASS_MAPS__TAG_BATCH=8,
        SOLVER__BASE_LR=0.005,
        SOLVER__MAX_ITER=150,
        SOLVER__IMS_PER_BATCH=3,
        **NO_DROPOUT,
    )


@pytest.fixture(scope="module")
def trained(blocks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASD_CACHE", str(folder / "cache"))
        return train(blocks, folder / "run")


def test_a_detector_trained_from_tags_finds_the_objects_of_other_scenes(trained):
    assert metrics(trained)[-1]["bbox/AP50"] > GOOD_AP50


def test_it_does_not_with_shuffled_seeds(blocks, tmp_path, monkeypatch):
    find = Seeding.run

    def shuffled(*arguments):
        """Each photo keeps its seeds' classes, and gets the boxes of another photo."""
        seeds = find(*arguments)
        boxes = iter(np.random.default_rng(0).permutation(np.concatenate([one.boxes for one in seeds])))
        return [replace(one, boxes=[next(boxes) for _ in one.boxes]) for one in seeds]

    monkeypatch.setattr(Seeding, "run", shuffled)
    assert metrics(train(blocks, tmp_path / "run"))[-1]["bbox/AP50"] < GOOD_AP50


def test_the_default_predictor_finds_the_block_and_the_visualizer_draws_it(script, blocks):
    truth, best = load_dataset(str(blocks[1])).objects[1], script["found"][0]
    assert best.pred_classes.tolist() == truth.classes.tolist()
    assert pairwise_iou(best.pred_boxes.tensor, torch.from_numpy(truth.boxes)) > 0.5
    assert script["picture"].shape == (SIDE, SIDE, 3)
    assert (script["picture"] != script["bgr"][:, :, ::-1]).any()


def test_a_stock_record_gets_boxes_at_its_own_size_and_from_its_own_proposals(script):
    model = script["DefaultPredictor"](script["cfg"]).model
    record = {
        "image": torch.from_numpy(script["bgr"]).permute(2, 0, 1),
        "height": 2 * SIDE,
        "width": 3 * SIDE,
    }
    scale, best = torch.tensor([3, 2, 3, 2]), script["found"].pred_boxes.tensor[:1]
    proposals = Instances((SIDE, SIDE), proposal_boxes=Boxes(best))
    generated, given = (output["instances"] for output in model([record, record | {"proposals": proposals}]))
    assert generated.image_size == (2 * SIDE, 3 * SIDE)
    assert len(given) <= 3 < len(generated)
    for found in (generated, given):
        assert pairwise_iou(found.pred_boxes.tensor[:1], best * scale) > 0.5


def test_the_stock_checkpointer_loader_and_evaluator_give_our_score(script, trained):
    script["cfg"].MODEL.WEIGHTS = ""
    exec(SCORING, script)
    assert script["results"]["bbox"]["AP50"] == pytest.approx(metrics(trained)[-1]["bbox/AP50"], abs=1)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_default_trainer_learns_with_our_mapper(script, tmp_path, workers):
    settings = ["MODEL.BACKBONE.PRETRAINED", "", "SOLVER.MAX_ITER", 40, "SOLVER.WARMUP_ITERS", 4]
    script["cfg"].merge_from_list([*settings, "DATALOADER.NUM_WORKERS", workers, "SOLVER.IMS_PER_BATCH", 2])
    exec(TRAINING, script)
    first, last = (json.loads(line) for line in (tmp_path / "metrics.json").read_text().splitlines()[:2])
    assert last["loss_refine_1"] < first["loss_refine_1"]
    assert first["total_loss"] > 0 and first["attention_spread"] > 0
    assert script["trainer"].model.class_maps.weight.any()


def test_a_list_and_bytes_give_what_a_path_gives(trained, blocks):
    detector, paths = casd.load(trained, device="cpu"), sorted(blocks[1].parent.glob("*.png"))[1:4]
    mixed = detector([paths[0].read_bytes(), Image.open(paths[1]), str(paths[2])])
    for found, path in zip(mixed, paths, strict=True):
        torch.testing.assert_close(found.pred_boxes.tensor[:5], detector(path).pred_boxes.tensor[:5])
    assert detector([]) == []
    for photo, message in [(b"not a photo", "bytes"), (io.StringIO(), "must be a path")]:
        with pytest.raises(InputError, match=message):
            detector(photo)


def test_a_stream_is_read_only_a_little_ahead_and_at_the_size_asked_for(trained, blocks):
    detector, image = casd.load(trained, size=98), load_dataset(str(blocks[1])).images[1]
    assert [view.size for view in detector.model.test_record(image)["views"]] == [(98, 98)]
    images = iter([replace(image, path=image.path.with_name("gone.png")), *[image] * 1000])
    stream = detector.stream(images)
    assert isinstance(next(stream), InputError) and len(next(stream).scores)
    stream.close()
    assert len(list(images)) > 500
