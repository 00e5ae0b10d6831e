import json
import shutil

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from casd.config import read_config
from casd.data.catalog import load_dataset
from casd.engine import checkpoints
from casd.engine.distributed import Cluster
from casd.engine.scoring import configured_splits, evaluate_weights
from casd.proposals.files import write_proposals
from tests.commands.calls import casd_command, read_detections, read_results, visible_files


def eval_only(run, data, *settings):
    cfg = read_config(str(run / "config.yaml"), ["OUTPUT_DIR", str(run), *map(str, settings)])
    cfg.DATASETS.TEST = (str(data),)
    evaluate_weights(cfg, configured_splits(cfg, "TEST"), Cluster())


def edit_checkpoint(run, change):
    checkpoint = torch.load(run / "model_final.pth")
    change(checkpoint)
    torch.save(checkpoint, run / "model_final.pth")


def with_other_ids(few, path):
    coco = json.loads(few.read_text())
    for image in coco["images"]:
        image.update(id=900 - 7 * image["id"], file_name=str(few.parent / image["file_name"]))
    for category in coco["categories"]:
        category["id"] = 50 - 3 * category["id"]
    for box in coco["annotations"]:
        box.update(image_id=900 - 7 * box["image_id"], category_id=50 - 3 * box["category_id"])
    path.write_text(json.dumps(coco))
    return coco


def test_it_says_how_many_photos_the_run_trained_on(trained, few, tmp_path, capsys):
    assert casd_command("eval", trained, few, "--out", tmp_path) == 0
    assert read_results(tmp_path)["trained_on"] == 2
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "trained on 2 of these photos" in text and "model-labelled" not in text


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_it_says_that_an_export_is_model_labelled(trained, few, tmp_path, capsys, format):
    assert casd_command("label", trained, few, "--format", format, "--out", tmp_path / "labels") == 0
    capsys.readouterr()
    assert casd_command("eval", trained, tmp_path / "labels", "--out", tmp_path / "out") == 0
    for text in (capsys.readouterr().out, (tmp_path / "out/report.html").read_text()):
        assert "boxes are model-labelled" in text


def test_coco_results_score_the_same_against_the_source(trained, few, tmp_path):
    coco = with_other_ids(few, tmp_path / "source.json")
    assert casd_command("eval", trained, tmp_path / "source.json", "--out", tmp_path / "out") == 0
    # Make some detections right, so that the figures compared are not all zero.
    results = json.loads((tmp_path / "out/coco_instances_results.json").read_text())
    coco["annotations"] = [box | {"id": k, "area": 1, "iscrowd": 0} for k, box in enumerate(results[::40], 1)]
    (tmp_path / "source.json").write_text(json.dumps(coco))
    assert casd_command("eval", trained, tmp_path / "source.json", "--out", tmp_path / "out") == 0

    truth = COCO(tmp_path / "source.json")
    scorer = COCOeval(truth, truth.loadRes(str(tmp_path / "out/coco_instances_results.json")), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert 0 < 100 * scorer.stats[1] == pytest.approx(read_results(tmp_path / "out")["metrics"]["AP50"])


def test_coco_test_dev_gets_the_servers_file(own_run, few, tmp_path, monkeypatch):
    coco = with_other_ids(few, tmp_path / "source.json")
    del coco["annotations"]
    for image in coco["images"]:
        image["file_name"] = image["file_name"].rpartition("/")[2]
    shutil.copytree(few.parent, tmp_path / "coco/test2017")
    (tmp_path / "coco/annotations").mkdir()
    (tmp_path / "coco/annotations/image_info_test-dev2017.json").write_text(json.dumps(coco))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    eval_only(own_run, "coco_2017_test-dev")
    folder = own_run / "inference/coco_2017_test-dev"
    results = json.loads((folder / "coco_instances_results.json").read_text())
    assert {box["image_id"] for box in results} == {893, 886, 879}
    assert {box["category_id"] for box in results} <= {47, 44, 41, 38}
    assert not (folder / "results.json").exists()


def test_voc_2012_test_gets_the_servers_files(own_run, few, tmp_path, monkeypatch):
    for folder in ("JPEGImages", "ImageSets/Main"):
        (tmp_path / "VOC2012" / folder).mkdir(parents=True)
    shutil.copy(few.parent / "scene_0001.jpg", tmp_path / "VOC2012/JPEGImages/2008_000001.jpg")
    (tmp_path / "VOC2012/ImageSets/Main/test.txt").write_text("2008_000001\n")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    eval_only(own_run, "voc_2012_test")
    folder = own_run / "inference/voc_2012_test"
    lines = (folder / "results/VOC2012/Main/comp3_det_test_car.txt").read_text().splitlines()
    detections = read_detections(folder)
    [car] = [category["id"] for category in detections["categories"] if category["name"] == "car"]
    cars = [box for box in detections["annotations"] if box["category_id"] == car]
    assert len(lines) == len(cars) > 0
    name, score, *box = lines[0].split()
    x, y, width, height = cars[0]["bbox"]
    assert (name, np.float32(score)) == ("2008_000001", cars[0]["score"])
    assert list(map(float, box)) == pytest.approx([x + 1, y + 1, x + width, y + height], abs=0.01)


def test_eval_only_and_eval_agree_and_accept_an_unknown_class(own_run, few, tmp_path):
    coco = with_other_ids(few, tmp_path / "source.json")
    coco["categories"].append({"id": 1, "name": "unicorn"})
    coco["annotations"][0]["category_id"] = 1
    (tmp_path / "source.json").write_text(json.dumps(coco))
    eval_only(own_run, tmp_path / "source.json")
    assert casd_command("eval", own_run, tmp_path / "source.json", "--out", tmp_path / "out") == 0
    [folder] = (own_run / "inference").iterdir()
    assert visible_files(folder) == visible_files(tmp_path / "out")


def test_other_weights_never_replace_the_runs_scores(own_run, few):
    eval_only(own_run, few)
    [folder] = (own_run / "inference").iterdir()
    before = visible_files(folder)
    eval_only(own_run, few, "MODEL.WEIGHTS", own_run / "model_0000000.pth")
    assert casd_command("eval", own_run / "model_0000000.pth", few) == 0
    assert visible_files(folder) == before
    assert len(list((own_run / "inference").iterdir())) == 2


@pytest.mark.parametrize("gain", [0.0, 10.0])
@pytest.mark.parametrize("command", ["eval", "predict", "label"])
def test_a_run_trained_on_a_proposal_file_asks_for_one(own_run, few, tmp_path, capsys, caplog, command, gain):
    cfg = checkpoints.config_of(checkpoints.read(own_run))
    cfg.DATASETS.PROPOSAL_FILES_TRAIN, cfg.MODEL.ROI_BOX_HEAD.OBJECTNESS_GAIN = ("edges.mat",), gain
    edit_checkpoint(own_run, lambda checkpoint: checkpoint.update(config=cfg.dump()))
    data = {"eval": [few], "predict": [few.parent], "label": [few, "--format", "coco"]}[command]
    assert casd_command(command, own_run, *data, "--out", tmp_path / "a") == (2 if gain else 0)
    assert "edges.mat" in (capsys.readouterr().err if gain else caplog.text)

    images = load_dataset(str(few)).images
    write_proposals(tmp_path / "one.pkl", images, [(np.array([[9, 9, 99, 99]]), np.ones(1))] * len(images))
    caplog.clear()
    assert (
        casd_command(command, own_run, *data, "--out", tmp_path / "b", "--proposals", tmp_path / "one.pkl")
        == 0
    )
    assert "edges.mat" not in caplog.text
    boxes = json.loads(next((tmp_path / "b").glob("[ad]*s.json")).read_text())["annotations"]
    assert 0 < len(boxes) == len({(box["image_id"], box["category_id"]) for box in boxes})
