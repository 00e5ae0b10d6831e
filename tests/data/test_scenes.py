import numpy as np
from PIL import Image
from pycocotools.coco import COCO

from casd.data import scenes
from casd.data.scenes import generate_scenes


def test_the_seed_decides_the_scenes(tmp_path):
    def files(name, seed):
        return {
            path.name: path.read_bytes()
            for path in generate_scenes(tmp_path / name, 3, seed).parent.iterdir()
        }

    first, again, other = files("first", 0), files("again", 0), files("other", 1)
    assert first == again
    assert not set(first.values()) & set(other.values())


def test_every_class_and_count_turns_up_and_the_boxes_fit_the_objects(tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "_background", lambda rng: Image.new("RGB", (320, 240)))
    coco = COCO(generate_scenes(tmp_path, 30, seed=0))
    assert {coco.cats[each["category_id"]]["name"] for each in coco.anns.values()} == set(scenes.CLASSES)
    assert {len(coco.imgToAnns[number]) for number in coco.imgs} == {0, 1, 2, 3}
    for number, image in coco.imgs.items():
        lit = np.asarray(Image.open(tmp_path / image["file_name"]).convert("L")) > 18
        assert lit.shape == (image["height"], image["width"])
        boxed = np.zeros_like(lit)
        for x, y, w, h in (each["bbox"] for each in coco.imgToAnns[number]):
            rows, columns = np.nonzero(lit[y : y + h, x : x + w])
            assert np.ptp(columns) > w - 6 and np.ptp(rows) > h - 6
            boxed[y : y + h, x : x + w] = True
        assert (lit & ~boxed).sum() < 20  # JPEG's ringing
