import pytest

from casd.data.readers import read_dataset
from casd.errors import InputError
from tests.data.samples import photos, tags_of, write

TAGS = {"a.jpg": ["cat", "dog"], "b.jpg": ["dog"], "c.jpg": []}


@pytest.fixture
def table(tmp_path):
    photos(tmp_path, *TAGS)
    return tmp_path / "tags.csv"


@pytest.mark.parametrize(
    "text",
    [
        'image,tags\na.jpg,"cat;dog"\nb.jpg,dog\nc.jpg,\n',
        '\ufeffPhotos;2024\r\n;\r\nImage;TAGS\r\na.jpg;"cat;dog"\r\n;\r\nb.jpg;dog\r\nc.jpg;\r\n\r\n',
        "sep=;\nimage;tags\na.jpg;cat, dog\nb.jpg;dog\nc.jpg",
        "image\ttags\na.jpg\t Cat|DOG ;cat\nb.jpg\tdog\nc.jpg\tN/A",
        "image,tags\na.jpg,cat,dog\nimage,tags\nb.jpg,dog\nc.jpg",
        ",image,labels\n0,a.jpg,\"['cat', 'dog']\"\n1,b.jpg,['dog']\n2,c.jpg,[]",
        "filename,width,class,xmin\na.jpg,64,cat,1\nb.jpg,64,dog,1\n./a.jpg,64,dog,0\nc.jpg,64,,",
        "id,filename, cat, Dog,notes\n0,a.jpg, 1, 1,nice\n1,b.jpg, 0, 1,\n2,c.jpg, 0, 0,",
        "image,cat,dog\na.jpg,TRUE,x\nb.jpg,FALSE,x\nc.jpg,,",
        "image;cat;dog\na.jpg;1,00;1E+00\nb.jpg;0,00;1.0\nc.jpg;-1;0",
        "image,tags\na.jpg,\uff43at;dog\u00a0\nb.jpg,dog\nc.jpg,",
        "image,tag 1,tag 2\na.jpg,cat,dog\nb.jpg,,dog\nc.jpg,,",
        "文件,标签\na.jpg,cat\uff1bdog\nb.jpg,dog\nc.jpg,",
        "a.jpg,cat;dog\nb.jpg,dog\nc.jpg,",
        "id,label\na,cat;dog\nb,dog\nc,",
        "image,tags\nC:\\me\\A.JPG,cat;dog\nC:\\me\\b.jpg,dog\nC:\\me\\c.jpg,",
    ],
)
def test_every_way_to_write_a_table_reads_the_same(table, text):
    write(table, text)
    assert tags_of(table) == tags_of(table.parent) == TAGS
    assert read_dataset(table).objects is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("rows", [1, 40])
def test_names_in_any_script(tmp_path, encoding, rows):
    photos(tmp_path, "été 1/企鹅.jpg")
    write(
        tmp_path / "tags.csv",
        "image,tags\n" + "e\u0301te\u0301 1\\企鹅.jpg,猫;Crème  Brûlée\n" * rows,
        encoding,
    )
    assert tags_of(tmp_path) == {"été 1/企鹅.jpg": ["crème brûlée", "猫"]}


@pytest.mark.parametrize(("tag", "encoding"), [("niño", "cp1252"), ("企鹅", "gbk")])
def test_a_code_page_is_named_and_not_guessed(table, tag, encoding):
    with pytest.raises(InputError, match=r"tags\.csv.*Windows-1252 or GBK.*UTF-8"):
        read_dataset(write(table, f"image,tags\na.jpg,{tag}\n", encoding))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("image,tags\n", "no images"),
        ("image,tags\na.jpg,cat\n,dog", "line 3 names no image"),
        ('image,tags\na.jpg,"cat\nb.jpg,dog\n', "line 2 has a quotation mark"),
        ("image,cat\na.jpg,1\nb.jpg,0\nc.jpg,?", r"line 4 has '\?' under cat"),
        ("image,colour,animal\na.jpg,red,cat", "no column is named tags.*colour, animal"),
        ("image,tags,notes\na.jpg,cat,dog,nice", "line 2 has more cells"),
        ("image,tags\na.jpg,cat\nx.jpg,cat\ny/b.jpg,cat", r"2 of 3 images are missing.*x\.jpg, y/b\.jpg"),
    ],
)
def test_an_unclear_table_is_refused(table, text, cause):
    with pytest.raises(InputError, match=rf"tags\.csv: .*{cause}"):
        read_dataset(write(table, text))


def test_unreadable_images_are_listed(table):
    write(table.with_name("a.jpg"), "not a photo")
    table.with_name("c.jpg").write_bytes(table.with_name("b.jpg").read_bytes()[:-10])
    with pytest.raises(InputError, match=r"(?s)2 of 3 images are unreadable.*a\.jpg.*c\.jpg"):
        read_dataset(write(table, "image,tags\na.jpg,cat\nb.jpg,cat\nc.jpg,cat"))


def test_namesakes_are_different_images(tmp_path):
    tags = {"a.jpg": ["p"], "a.png": ["q"], "x/a.jpg": ["r"], "y/a.jpg": ["s"]}
    photos(tmp_path, *tags)
    assert tags_of(write(tmp_path / "t.csv", "image,tags\na.jpg,p\na.png,q\nx/a.jpg,r\ny\\a.jpg,s")) == tags


@pytest.mark.parametrize("folder", ["notes", "notes/deep/down", "photos", "photos/2024"])
def test_images_are_found_beside_below_and_next_door(tmp_path, folder):
    photos(tmp_path / folder, "a.jpg")
    (image,) = read_dataset(write(tmp_path / "notes/t.csv", "image,tags\na.jpg,cat")).images
    assert (image.name, image.path) == ("a.jpg", tmp_path / folder / "a.jpg")


def test_a_name_that_fits_two_files_needs_the_folder(tmp_path):
    photos(tmp_path, "x/a.jpg", "y/a.jpg")
    table = write(tmp_path / "t.csv", "image,tags\na.jpg,cat")
    with pytest.raises(InputError, match=r"x/a\.jpg.*y/a\.jpg.*--images"):
        read_dataset(table)
    assert read_dataset(table, tmp_path / "y").images[0].path == tmp_path / "y/a.jpg"


def test_a_missing_image_is_not_borrowed_from_next_door(tmp_path):
    photos(tmp_path, "mine/a.jpg", "other/b.jpg")
    with pytest.raises(InputError, match=r"missing.*b\.jpg"):
        read_dataset(write(tmp_path / "mine/t.csv", "image,tags\na.jpg,cat\nb.jpg,cat"))


def test_names_never_lead_out_of_a_folder(tmp_path):
    photos(tmp_path, "a.jpg", "x/b.jpg", "c.jpg")
    text = f"image,tags\n../../a.jpg,cat\n..\\..\\x\\b.jpg,cat\n{tmp_path}/c.jpg,cat"
    names = [image.name for image in read_dataset(write(tmp_path / "p/q/t.csv", text)).images]
    assert names == ["a.jpg", "x/b.jpg", f"{tmp_path}/c.jpg".lstrip("/")]


def test_limits(table, monkeypatch):
    write(table, "image,tags\na.jpg," + ";".join(f"c{k}" for k in range(5001)))
    with pytest.raises(InputError, match="5,001 classes"):
        read_dataset(table)
    monkeypatch.setattr("casd.data.readers.text.MAX_ANNOTATION_BYTES", 100)
    with pytest.raises(InputError, match="limit of 100 bytes"):
        read_dataset(table)
