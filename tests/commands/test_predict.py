import weakref

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import casd
from casd.commands.predict import Prediction
from casd.data.dataset import TaggedImage
from casd.engine.tiles import tiled, windows
from casd.errors import InputError
from tests.commands.calls import casd_command, read_detections
from tests.evaluation.builders import found


def write_video(path, frames, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()


def read_video(path):
    capture = cv2.VideoCapture(str(path))
    return [capture.read()[1] for _ in range(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))]


def scores(folder, image_id=1):
    return [box["score"] for box in read_detections(folder)["annotations"] if box["image_id"] == image_id]


def test_a_video_is_drawn_and_detected_frame_by_frame(trained, few, tmp_path, capsys):
    (tmp_path / "clips").mkdir()
    write_video(tmp_path / "clips/a b.MP4", [cv2.imread(str(path)) for path in few.parent.glob("*.jpg")])
    (tmp_path / "clips/broken.mov").write_text("not a video")
    assert (
        casd_command("predict", trained, tmp_path / "clips", "--out", tmp_path / "out", "--threshold", 0) == 1
    )
    assert "broken.mov" in capsys.readouterr().err

    images = read_detections(tmp_path / "out")["images"]
    assert [(image["file_name"], image["frame"], image["time"]) for image in images] == [
        ("a b.MP4", k, k / 10) for k in range(3)
    ]
    frames, drawn = read_video(tmp_path / "clips/a b.MP4"), read_video(tmp_path / "out/a b.MP4.mp4")
    assert scores(tmp_path / "out", 3) == pytest.approx(casd.load(trained)(frames[2]).scores.tolist())
    assert np.shape(drawn) == np.shape(frames) and cv2.absdiff(drawn[0], frames[0]).mean() > 5


def test_a_video_that_is_cut_short_is_named(trained, tmp_path, capsys):
    noise = np.random.default_rng(0).integers(0, 255, (10, 64, 64, 3), np.uint8)
    write_video(tmp_path / "a.avi", noise, "MJPG")
    whole = (tmp_path / "a.avi").read_bytes()
    (tmp_path / "a.avi").write_bytes(whole[: len(whole) // 2])
    assert casd_command("predict", trained, tmp_path / "a.avi", "--out", tmp_path / "out") == 1
    assert "cut short" in capsys.readouterr().err
    assert 0 < len(read_detections(tmp_path / "out")["images"]) < 10


def test_frames_and_their_detections_are_let_go(trained, tmp_path):
    write_video(tmp_path / "a.mp4", np.zeros((200, 32, 32, 3), np.uint8))
    alive, most = weakref.WeakValueDictionary(), 0

    def detect(frames):
        nonlocal most
        for frame in frames:
            alive[frame.number] = frame.photo
            most = max(most, len(alive))
            yield found((0, 0.9, 1, 1, 9, 9))

    Prediction(casd.load(trained), detect, tmp_path / "out", pictures=True).run(
        [("a.mp4", tmp_path / "a.mp4")]
    )
    assert len(read_detections(tmp_path / "out")["annotations"]) == 200 and most <= 2


def test_the_threshold_is_applied_and_recorded(trained, few, tmp_path):
    command = "predict", trained, few.parent / "scene_0001.jpg", "--out", tmp_path
    assert casd_command(*command) == 0
    thresholds = [category["threshold"] for category in read_detections(tmp_path)["categories"]]
    assert thresholds == casd.load(trained).thresholds
    every = scores(tmp_path)
    assert casd_command(*command, "--threshold", every[4]) == 0
    assert scores(tmp_path) == [score for score in every if score >= every[4]] != every
    assert {category["threshold"] for category in read_detections(tmp_path)["categories"]} == {every[4]}
    assert casd_command(*command, "--threshold", 50) == 2


@pytest.mark.parametrize("option", [("--size", 140), ("--tiles", "--tile-size", 200)])
def test_size_and_tiles_find_other_boxes_in_the_photos_own_pixels(trained, few, tmp_path, option):
    photo = few.parent / "scene_0001.jpg"
    assert casd_command("predict", trained, photo, "--out", tmp_path, *option) == 0
    assert scores(tmp_path) != casd.load(trained)(photo).scores.tolist()
    boxes = np.array([box["bbox"] for box in read_detections(tmp_path)["annotations"]])
    assert (boxes[:, :2] + boxes[:, 2:] <= np.add(Image.open(photo).size, 0.01)).all()


def near_sighted(images):
    """Boxes the white patches that are more than a fortieth of what it is shown."""
    for image in images:
        patches = ndimage.find_objects(ndimage.label(np.asarray(image.photo)[..., 0])[0])
        boxes = [(x.start, y.start, x.stop, y.stop) for y, x in patches]
        yield found(*[(0, 0.9, *box) for box in boxes if box[2] - box[0] > max(image.photo.size) / 40])


def test_tiles_find_each_object_once_and_whole_wherever_the_seams_are(tmp_path):
    rng, photo, objects = np.random.default_rng(0), Image.new("RGB", (1500, 900)), []
    while len(objects) < 40:
        side = [400, 150, 60][len(objects)] if len(objects) < 3 else int(rng.integers(8, 70))
        x, y = rng.integers(0, np.subtract(photo.size, side)).tolist()
        if not photo.crop((x - 2, y - 2, x + side + 2, y + side + 2)).getbbox():
            objects.append([x, y, x + side, y + side])
            photo.paste("white", objects[-1])
    photo.save(tmp_path / "a.png")
    gone, image = (TaggedImage(name, tmp_path / name, *photo.size) for name in ("gone.png", "a.png"))
    first, merged, last = tiled(near_sighted, 200)([gone, image, gone])
    assert sorted(merged.boxes.tolist()) == sorted(objects)
    assert isinstance(first, InputError) and isinstance(last, InputError)


def test_a_small_photo_is_one_tile_and_a_strip_is_cut_one_way():
    assert windows(700, 500, 640) == [(0, 0, 700, 500)]
    assert windows(1000, 100, 640) == [(0, 0, 1000, 100), (0, 0, 640, 100), (360, 0, 1000, 100)]
