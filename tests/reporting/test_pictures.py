import numpy as np
import pytest
from PIL import Image

from casd.own_outputs import picture_name
from casd.reporting.pictures import class_colour, draw
from tests.evaluation.builders import found


def test_confident_boxes_are_drawn_in_place_in_their_class_colour():
    detections = found((1, 0.4, 200, 200, 1200, 1000), (0, 0.5, 2000, 200, 3000, 1000))
    picture = np.asarray(draw(Image.new("RGB", (3200, 1200)), detections, ["cat", "dog"], [0.6, 0.3]))
    assert picture.shape == (600, 1600, 3)
    assert tuple(picture[400, 599]) == class_colour(1)
    assert not picture[:, 700:].any()


@pytest.mark.parametrize(
    ("size", "expected"), [((16, 16), (480, 480)), ((500, 375), (500, 375)), ((9000, 2), (1600, 32))]
)
def test_a_picture_is_neither_tiny_nor_huge(size, expected):
    photo = Image.new("RGB", size)
    picture = draw(photo, found((0, 0.01, 0, 0, *size)), ["cat"])
    assert picture.size == expected and picture.getbbox()
    assert draw(photo, found(), ["cat"], [0.5]).size == expected


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["a$b$", r"$\nosuch^$", "金鱼", "café"])
def test_names_are_drawn_as_text(name):
    assert draw(Image.new("RGB", (500, 100)), found((0, 0.9, 9, 9, 90, 90)), [name]).getbbox()


def test_picture_names_stay_apart():
    names = ["a.jpg", "a.png", "a.png.jpg", "x/a.jpg"]
    assert len(set(map(picture_name, names))) == len(names)
