from pathlib import Path

import pytest

from casd.data.check import as_json, summary, warnings
from casd.data.dataset import Dataset, TaggedImage


def tagged(*tags):
    return Dataset(["cat", "dog"], [TaggedImage(f"{k}.jpg", Path(), 8, 8, t) for k, t in enumerate(tags)])


def test_json_is_sorted():
    dataset = Dataset(["dog", "cat"], tagged((0, 1), ()).images[::-1])
    assert str(as_json(dataset)) == str(
        {"classes": ["cat", "dog"], "images": {"0.jpg": ["cat", "dog"], "1.jpg": []}}
    )


def test_summary_counts():
    lines = summary(tagged((0,), (0, 1), ())).splitlines()
    assert lines[0] == "Images: 3 (1 with no tag)"
    assert [line.split() for line in lines[-2:]] == [["cat", "2", "1"], ["dog", "1", "0"]]


@pytest.mark.parametrize(
    ("tags", "starts"),
    [
        ([(0,), (1,), ()] * 10, []),
        ([(0,), (1,)] * 10, ["No negatives"]),
        ([(0,), (0, 1)] * 10, ["On every image: cat.", "No negatives"]),
        ([(0, 1), ()] * 10, ["Always together: cat, dog."]),
        ([(0,), ()] * 10, ["On no image, so never learnt: dog."]),
        ([(0,), ()] * 10 + [(1,)], ["Rare, on fewer than 10 images: dog (1)."]),
        ([()], ["No image has a tag"]),
    ],
)
def test_warnings(tags, starts):
    for warning, start in zip(warnings(tagged(*tags)), starts, strict=True):
        assert warning.startswith(start)


def test_classes_spelt_alike():
    dataset = Dataset(["sea lion", "sea_lions"], tagged(*[(0,), (1,), ()] * 10).images)
    assert warnings(dataset) == ["Spelt alike, but read as different classes: sea lion, sea_lions."]
