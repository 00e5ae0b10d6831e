"""What the detector makes of seeds, and of proposals that it generates itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from casd.config import read_config
from casd.data.sample import Proposals, collate
from casd.data.seeds import DRAWN, Seeds
from casd.engine.validation import check_config
from casd.errors import InputError
from casd.modeling import generator
from casd.modeling.mining import Picks, build_miners
from casd.modeling.refinement import Assigner
from tests.engine.runs import losses, run, weights
from tests.modeling.cases import random_sample
from tests.modeling.models import draw_record, tiny_model


def test_a_doubtful_region_is_not_background():
    boxes = np.array([[0, 0, 10, 9], [30, 30, 38, 38], [20, 20, 40, 40], [0, 30, 10, 40]], np.float32)
    seeds = Seeds([[0, 0, 10, 10], [28, 28, 40, 40]], [1, 1], [1, 0])
    batch = collate(
        [replace(random_sample(1, (1,)), proposals=Proposals(boxes), seeds=seeds)], torch.device("cpu")
    )
    weight = batch.seeded[..., 0]
    targets = Assigner(3)(batch, Picks((weight > 0).long() - 1, weight), batch.boxes)
    assert targets.positive.tolist() == [[True, True, False, False, False]]
    assert targets.negative.tolist() == [[False, False, False, True, True]]


@pytest.mark.parametrize("name", ["voc", "oicr_vgg16"])
def test_every_branch_keeps_to_drawn_boxes(name):
    cfg, model = tiny_model(name)
    record = draw_record(cfg, model, (0, 2))
    seeds = replace(record["seeds"], origin=DRAWN)
    model([record | {"seeds": seeds}])
    assert len(model.last_picks()) == len(cfg.MODEL.REFINE.MINERS)
    for _, picks in model.last_picks():
        assert (picks.boxes.tolist(), picks.classes.tolist()) == (seeds.boxes.tolist(), [0, 2])


def test_a_training_record_without_proposals_gets_generated_ones():
    cfg, model = tiny_model("voc")
    record = draw_record(cfg, model, (1,))
    del record["proposals"]
    assert all(loss.isfinite() for loss in model([record]).values())
    assert model._last_mined[1][0].boxes.shape == (1, cfg.PROPOSALS.PER_STEP, 4)


def test_a_stock_training_record_is_refused():
    with pytest.raises(InputError, match="build_mapper"):
        tiny_model("voc")[1]([{"image": torch.zeros(3, 40, 40)}])


class LearntMargin(generator.ProposalGenerator):
    """One box, whose margin learns from the seeds."""

    def __init__(self, cfg, backbone):
        super().__init__(cfg, backbone)
        self.margin = torch.nn.Parameter(torch.zeros(()))

    def forward(self, samples, blocks):
        fractions = np.array([[0, 0, 1, 1]], np.float32) + self.margin.item() * np.float32([1, 1, -1, -1])
        wanted = [(sample.seeds.boxes[:, 0] / sample.image.width).sum() + 0.1 for sample in samples]
        loss = (self.margin - float(np.mean(wanted))).square()
        return [Proposals.from_fractions(fractions, one.image) for one in samples], {"loss_margin": loss}


def test_a_learnt_generator_trains_and_no_proposals_are_prepared(scenes, tmp_path, monkeypatch):
    monkeypatch.setitem(generator.GENERATORS, "margin", LearntMargin)
    folder = run(scenes, tmp_path / "run", PROPOSALS__GENERATOR="margin")
    assert losses(folder)[0]["loss_margin"] > 0
    assert weights(folder)["proposal_generator.margin"] > 0
    assert not (tmp_path / "cache" / "proposals").exists()


def test_a_miner_takes_settings():
    cfg = read_config("mist_vgg16", ["MODEL.REFINE.MINER_ARGS.MISTMiner.percent", "10"])
    assert [miner.percent for miner in build_miners(cfg)] == [10, 10, 10]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["MODEL.REFINE.MINER_ARGS.ConfidentMiner.shar", "1"], "shar"),
        (["MODEL.REFINE.MINER_ARGS.Confident.share", "1"], "no miner 'Confident'"),
        (["MODEL.REFINE.MINER_ARGS.ConfidentMiner", "1"], "ConfidentMiner"),
        (["LABELLER.NAME", ""], "need seeds"),
        (["LABELLER.NAME", "Nobody"], "no labeller 'Nobody'"),
    ],
)
def test_a_part_that_is_named_wrongly_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        check_config(read_config("voc", settings))
