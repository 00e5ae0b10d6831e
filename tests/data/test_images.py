import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from casd.data.images import checked_size, find_images, image_size, read_image, upright_boxes
from casd.errors import InputError
from tests.data.samples import photos, write


def save_turned(path, pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return path


def noise(height=24, width=40):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_upright(tmp_path, suffix, orientation):
    path = save_turned(tmp_path / f"a.{suffix}", noise(), orientation)
    picture = read_image(path)
    assert (
        image_size(path) == checked_size(path) == picture.size == ((24, 40) if orientation > 4 else (40, 24))
    )
    with path.open("rb") as file:
        assert np.array_equal(picture, ImageOps.exif_transpose(Image.open(file)))
    assert np.array_equal(picture, ImageOps.exif_transpose(picture))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_turn_with_the_photo(tmp_path, orientation):
    pixels = np.zeros((24, 40, 3), np.uint8)
    pixels[2:9, 5:17] = 255
    path = save_turned(tmp_path / "a.png", pixels, orientation)
    assert tuple(upright_boxes(np.array([[5, 2, 17, 9]]), path)[0]) == read_image(path).getbbox()


@pytest.mark.parametrize(
    ("image", "suffix", "shown"),
    [
        (Image.new("L", (16, 16), 90), "png", (90, 90, 90)),
        (Image.new("1", (16, 16), 1), "png", (255, 255, 255)),
        (Image.new("P", (16, 16), (200, 10, 30)), "png", (200, 10, 30)),
        (Image.new("RGBA", (16, 16), (0, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("RGBA", (16, 16), (255, 0, 0, 128)), "png", (255, 127, 127)),
        (Image.new("CMYK", (16, 16), (255, 0, 0, 0)), "jpg", (0, 255, 255)),
        (Image.new("I;16", (16, 16), 100 * 257), "png", (100, 100, 100)),
        (Image.new("F", (16, 16), 0.2), "tif", (51, 51, 51)),
        (Image.new("RGB", (16, 16), (10, 120, 200)), "webp", (10, 120, 200)),
    ],
)
def test_every_mode_reads_as_a_viewer_shows_it(tmp_path, image, suffix, shown):
    image.save(tmp_path / f"a.{suffix}")
    picture = read_image(tmp_path / f"a.{suffix}")
    assert picture.mode == "RGB"
    assert picture.getpixel((8, 8)) == pytest.approx(shown, abs=2)


def test_a_large_jpeg_is_decoded_small_but_no_smaller_than_asked(tmp_path):
    path = save_turned(tmp_path / "a.jpg", noise(400, 800), 6)
    assert read_image(path, at_least=(90, 200)).size == (100, 200)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    photos(tmp_path, "a.png")
    data = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match=r"a\.png.*250,000,000 pixels"):
        image_size(tmp_path / "a.png")


@pytest.mark.parametrize("read", [read_image, checked_size])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
def test_a_file_cut_short_is_named(tmp_path, read, name, kept):
    data = save_turned(tmp_path / name, noise(64, 64), 1).read_bytes()
    (tmp_path / name).write_bytes(data[: int(kept * len(data))])
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)


def test_a_trailer_or_broken_exif_is_harmless(tmp_path):
    Image.fromarray(noise()).save(tmp_path / "a.jpg", exif=b"Exif\0\0nonsense")
    with (tmp_path / "a.jpg").open("ab") as file:
        file.write(b"maker notes")
    assert checked_size(tmp_path / "a.jpg") == (40, 24)


def test_find_images_gives_unique_names(tmp_path):
    photos(tmp_path, "x/a.jpg", "x/a.png", "x/deep/b.JPG", "x/.hidden/c.jpg", "y/a.jpg")
    write(tmp_path / "x/._a.jpg", "")
    write(tmp_path / "x/notes.txt", "")
    (tmp_path / "x/loop").symlink_to(tmp_path / "x")
    assert list(dict(find_images([tmp_path / "x", tmp_path / "x/a.jpg"]))) == ["a.jpg", "a.png", "deep/b.JPG"]
    assert find_images([tmp_path / "y/../x/a.jpg", tmp_path / "y"]) == [
        ("x/a.jpg", tmp_path / "x/a.jpg"),
        ("y/a.jpg", tmp_path / "y/a.jpg"),
    ]


def test_find_images_refuses_to_find_nothing(tmp_path):
    with pytest.raises(InputError, match="No images"):
        find_images([tmp_path])
    with pytest.raises(InputError, match=r"No such file.*gone"):
        find_images([tmp_path / "gone"])


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_is_turned_once(tmp_path, orientation):
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[:32, :48] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.heic", exif=exif.tobytes())
    expected = np.rot90(pixels, {1: 0, 3: 2, 6: 3}[orientation])
    assert checked_size(tmp_path / "a.heic") == expected.shape[1::-1]
    assert np.abs(np.asarray(read_image(tmp_path / "a.heic"), int) - expected).mean() < 3


@pytest.mark.parametrize(
    ("low", "high", "name", "kind", "channels"),
    [
        (0, 4095, "a.png", np.uint16, 1),
        (0, 4095, "a.png", np.uint16, 3),
        (0, 1023, "a.tif", np.uint16, 3),
        (0, 65535, "a.png", np.uint16, 3),
        (7500, 8400, "a.tif", np.uint16, 1),
        (29000, 31000, "a.tif", np.uint16, 1),
        (-12.5, 36.6, "a.tif", np.float32, 1),
    ],
)
def test_a_narrow_range_is_stretched(tmp_path, low, high, name, kind, channels):
    ramp = np.tile(np.linspace(0, 1, 256)[:, None], (16, 1, channels))
    ramp[..., 1:] = ramp[:, ::-1, 1:]
    values = (low + ramp * (high - low)).astype(kind)
    values[0, 0] = 65535  # a hot pixel
    cv2.imwrite(str(tmp_path / name), values[..., ::-1])
    assert np.abs(np.asarray(read_image(tmp_path / name))[1:] - 255 * ramp[1:]).max() < 2
