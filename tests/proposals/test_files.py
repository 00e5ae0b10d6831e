import os
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from casd.data.dataset import TaggedImage
from casd.errors import InputError
from casd.proposals.files import read_proposals, write_proposals


def named(*names):
    return [TaggedImage(name, Path(name), 2000, 1000) for name in names]


def cell(items):
    cells = np.empty(len(items), object)
    for k, item in enumerate(items):
        cells[k] = item
    return cells


def dump(path, protocol=4, **content):
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def read_one(tmp_path, boxes, scores, **extra):
    path = dump(tmp_path / "p.pkl", ids=["a"], boxes=[boxes], objectness_logits=[scores], **extra)
    return read_proposals(path, named("a.jpg"))[0]


def test_a_matlab_row(tmp_path):
    savemat(tmp_path / "p.mat", {"boxes": cell([np.array([[11, 21, 50, 100]], np.uint16)])})
    ((boxes, scores),) = read_proposals(tmp_path / "p.mat", named("a.jpg"))
    assert (boxes.tolist(), boxes.dtype, scores) == ([[20, 10, 100, 50]], np.float32, None)
    with pytest.raises(InputError, match="boxes for 1 in place of 2"):
        read_proposals(tmp_path / "p.mat", named("a.jpg", "b.jpg"))


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_every_layout_in_any_order_gives_the_same_boxes(tmp_path, protocol):
    rng = np.random.default_rng(protocol)
    stems, numbers = ["000012", "2008_000001", "COCO_val2014_000000000009"], [12, 2008000001, 9]
    boxes = [np.hstack([rng.integers(0, 400, (n, 2)), rng.integers(400, 900, (n, 2))]) for n in (500, 1, 0)]
    scores = [np.linspace(1, 0, len(b), dtype=np.float32) for b in boxes]
    matlab = [(b[:, [1, 0, 3, 2]] + np.array([1, 1, 0, 0])).astype(np.uint16) for b in boxes]
    inclusive = [(b - np.array([0, 0, 1, 1])).astype(np.int16) for b in boxes]
    order = rng.permutation(3)

    def mixed(items):
        return [items[k] for k in order]

    savemat(tmp_path / "position.mat", {"boxes": cell(matlab)}, oned_as="column")
    columns = {"images": stems, "boxes": matlab, "boxScores": [s[:, None] for s in scores]}
    savemat(tmp_path / "edge.mat", {key: cell(mixed(column)) for key, column in columns.items()})
    (tmp_path / "mcg").mkdir()
    for stem, b, s in zip(stems, matlab, scores, strict=True):
        savemat(tmp_path / f"mcg/{stem}.mat", {"boxes": b, "scores": s[:, None]})
    indexes = list(np.array(mixed(numbers)))
    dump(tmp_path / "d1.pkl", protocol, boxes=mixed(inclusive), scores=mixed(scores), indexes=indexes)
    dump(tmp_path / "d2.pkl", protocol, boxes=mixed(boxes), objectness_logits=mixed(scores), ids=mixed(stems))
    for path in tmp_path.iterdir():
        read = read_proposals(path, named(*(f"{stem}.jpg" for stem in stems)))
        assert [b.tolist() for b, _ in read] == [b.tolist() for b in boxes], path
        assert path.stem == "position" or all(map(np.array_equal, (s for _, s in read), scores, strict=True))


def test_a_python_2_pickle_at_the_top_of_uint16(tmp_path):
    (tmp_path / "p.pkl").write_bytes(
        b"(dS'indexes'\n(lI12\nasS'boxes'\n(lcnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\n"
        b"tR(I1\n(I1\nI4\ntcnumpy\ndtype\n(S'u2'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
        b"S'\\x01\\x00\\x02\\x00\\xc8\\x00\\xff\\xff'\ntbas."
    )
    assert read_proposals(tmp_path / "p.pkl", named("000012.jpg"))[0][0].tolist() == [[1, 2, 201, 65536]]


def test_detectron2s_box_mode(tmp_path):
    from detectron2.structures import BoxMode

    assert read_one(tmp_path, [[1, 2, 3, 4]], [0], bbox_mode=BoxMode.XYWH_ABS)[0].tolist() == [[1, 2, 4, 6]]
    with pytest.raises(InputError, match="bbox_mode 2"):
        read_one(tmp_path, [[1, 2, 3, 4]], [0], bbox_mode=BoxMode.XYXY_REL)


def test_ties_keep_their_order(tmp_path):
    boxes = [[k, 0, k + 5, 5] for k in range(3000)]
    assert read_one(tmp_path, boxes, np.ones(3000))[0].tolist() == boxes


def test_only_exact_duplicates_and_empty_boxes_are_dropped(tmp_path):
    first, second = [1000, 0, 1500, 900], [0, 1, 1500, 900]
    boxes, scores = read_one(tmp_path, [first, second, first, [5, 5, 5, 9]], [1, 3, 2, 4])
    assert (boxes.tolist(), scores.tolist()) == ([second, first], [3, 2])


@pytest.mark.parametrize(
    ("boxes", "scores", "cause"),
    [
        (np.ones((4, 5)), np.ones(4), "not N x 4"),
        (np.ones((2, 4)), np.ones(3), "2 boxes but 3 scores"),
        ([[0, 0, np.nan, 1]], [1], "not a number"),
        (np.ones((100_001, 4), np.uint8), [], "the limit is 100,000"),
    ],
)
def test_bad_boxes_are_refused(tmp_path, boxes, scores, cause):
    with pytest.raises(InputError, match=rf"p\.pkl: .*a\.jpg.*{cause}"):
        read_one(tmp_path, boxes, scores)


def test_what_is_absent_or_unclear_is_named(tmp_path):
    path = dump(tmp_path / "p.pkl", ids=["a"], boxes=[[[0, 0, 1, 1]]])
    with pytest.raises(InputError, match=r"no proposals for b\.jpg"):
        read_proposals(path, named("a.jpg", "b.jpg"))
    with pytest.raises(InputError, match=r"both a\.jpg and a\.png"):
        read_proposals(path, named("a.jpg", "a.png"))
    with pytest.raises(InputError, match="keys are ids, rois"):
        read_proposals(dump(path, ids=[], rois=[]), named("a.jpg"))
    for name in "cut.pkl", "cut.mat":
        (tmp_path / name).write_bytes(path.read_bytes()[:20])
        with pytest.raises(InputError, match=f"{name}: not a readable"):
            read_proposals(tmp_path / name, named("a.jpg"))


def test_no_code_in_a_pickle_runs(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="mkdir, and only arrays"):
        read_one(tmp_path, MakesFolder(), [])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "names", [("a.jpg", "a.png", "x/a.jpg"), ("a.jpg", "a.jpg.png"), ("01.jpg", "1.jpg", "x/1.jpg", "猫.jpg")]
)
def test_written_proposals_read_back(tmp_path, names):
    boxes = [np.array([[k + 0.5, 0, 9, 9], [0, 0, 3, 3]], np.float32) for k in range(len(names))]
    write_proposals(tmp_path / "p.pkl", named(*names), [(b, None) for b in boxes])
    read = read_proposals(tmp_path / "p.pkl", named(*names)[::-1])[::-1]
    assert [b.tolist() for b, _ in read] == [b.tolist() for b in boxes]


def test_detectron2_reads_what_is_written(tmp_path):
    from detectron2.data import load_proposals_into_dataset

    boxes = np.array([[0, 0, 9, 9], [1, 1, 3, 3]], np.float32)
    write_proposals(tmp_path / "p.pkl", named("000012.jpg"), [(boxes, None)])
    (record,) = load_proposals_into_dataset([{"image_id": "000012"}], str(tmp_path / "p.pkl"))
    assert np.array_equal(record["proposal_boxes"], boxes)


def test_a_data_sets_own_ids_come_before_the_numbers_in_its_names(tmp_path):
    images = [replace(image, source_id=2 - k) for k, image in enumerate(named("0.jpg", "1.jpg", "2.jpg"))]
    boxes = [np.array([[k, 0, 9, 9]], np.float32) for k in range(3)]

    def lefts(path, images=images):
        return [found[0, 0] for found, _ in read_proposals(path, images)]

    for ids in [0, 1, 2], ["0", "1", "2"]:
        assert lefts(dump(tmp_path / "p.pkl", ids=ids, boxes=boxes, objectness_logits=[[0.5]] * 3)) == [
            2,
            1,
            0,
        ]
    format_1 = dump(tmp_path / "p.pkl", ids=["0", "1", "2"], boxes=boxes, objectness_logits=[[0]] * 3)
    assert lefts(format_1) == [0, 1, 2]

    write_proposals(tmp_path / "own.pkl", images, [(found, None) for found in boxes])
    assert pickle.loads((tmp_path / "own.pkl").read_bytes())["ids"] == [2, 1, 0]
    assert (
        lefts(tmp_path / "own.pkl")
        == lefts(tmp_path / "own.pkl", named("0.jpg", "1.jpg", "2.jpg"))
        == [0, 1, 2]
    )


def test_a_matlab_file_in_x_y_order_is_refused(tmp_path):
    x_first = np.array([[1, 1, 400, 300], [1200, 100, 1900, 900]])
    savemat(tmp_path / "p.mat", {"boxes": cell([x_first])})
    with pytest.raises(InputError, match=r"p\.mat: 1 of 2 boxes leave.*y1, x1, y2, x2"):
        read_proposals(tmp_path / "p.mat", named("a.jpg"))


def test_conversion_invents_no_scores(tmp_path):
    boxes = np.array([[0, 0, 9, 9], [1, 1, 3, 3]], np.float32)
    write_proposals(
        tmp_path / "p.pkl", named("a.jpg", "b.jpg"), [(boxes, None), (boxes, np.array([0.5, 0.25]))]
    )
    (_, none), (_, kept) = read_proposals(tmp_path / "p.pkl", named("a.jpg", "b.jpg"))
    assert (none, kept.tolist()) == (None, [0.5, 0.25])
