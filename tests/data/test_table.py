import json

import openpyxl
import pytest

from casd.errors import InputError
from tests.data.samples import photos, read_dataset, tags_of, write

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
        "ImageID,Source,LabelName,Confidence\na,x,cat,1\na,x,dog,1\nb,x,cat,0\nb,x,dog,1\nc,x,dog,0",
        "image,label,present\na.jpg,cat,yes\na.jpg,dog,yes\nb.jpg,cat,no\nb.jpg,dog,yes\nc.jpg,cat,no",
        "file,species,count,is_night\na.jpg,cat,2,1\na.jpg,dog,1,1\nb.jpg,dog,1,0\nc.jpg,dog,0,1",
        'annotator,choice,image\n1,"{""choices"": [""cat"", ""dog""]}",/data/upload/1/3f2a9c1b-a.jpg\n'
        "1,dog,/data/upload/1/12345678-b.jpg\n1,,/data/upload/2/0badf00d-c.jpg",
        "annotation_id,annotator,id,image,lead_time,pet\n1,1,1,/data/local-files/?d=pets/a.jpg,3.5,cat\n"
        '2,2,1,/data/local-files/?d=pets/a.jpg,1.5,"{""choices"":[""cat"",""dog""]}"\n'
        "3,1,2,/data/local-files/?d=pets/b.jpg,2,dog\n4,1,3,/data/local-files/?d=pets/c.jpg,1,",
        "image,label\n"
        'a.jpg,"[{""x"": 1, ""rectanglelabels"": [""cat""]}, {""rectanglelabels"": [""dog""]}]"\n'
        'b.jpg,"[{""rectanglelabels"": [""dog""]}]"\nc.jpg,',
        "image,tags\nhttps://host/p/a.jpg?k=1,cat;dog\nhttps://host/p/b.jpg?k=2,dog\nhttps://host/p/c.jpg,",
        "filename, cat, dog, Unlabeled\na.jpg, 1, 1, 0\nb.jpg, 0, 1, 0\nc.jpg, 0, 0, 1",
        "image,tags\na.jpg,cat;dog;background\nb.jpg,dog\nc.jpg,No_Label",
        "image,cat,dog\na.jpg,✓,✔\nb.jpg,x,✓\nc.jpg,,✗",
        "image;cat;dog\na.jpg;WAHR;WAHR\nb.jpg;FALSCH;WAHR\nc.jpg;FALSCH;FALSCH",
        "image,cat,dog,verified\na.jpg,1,1,1\nb.jpg,0,1,0\nc.jpg,0,0,1",
        "image,class_id,class_name\na.jpg,0,cat\na.jpg,1,dog\nb.jpg,1,dog\nc.jpg,,",
        "image,label,category\na.jpg,0,cat\na.jpg,1,dog\nb.jpg,1,dog\nc.jpg,,",
        "image,labels\na.jpg,['cat' 'dog']\nb.jpg,\"('dog',)\"\nc.jpg,[]",
        "id,label\na,cat;dog\nid,label\nb,dog\nc,",
        "id,label,present\na,cat,x\na,dog,x\nb,cat,\nb,dog,x\nc,cat,",
        "id,label,answer\na,cat,accept\na,dog,accept\nb,dog,accept\nc,cat,reject",
        "ImageId,ClassId,EncodedPixels\na,cat,3 1\na,dog,9 2\nb,cat,\nb,dog,4 4\nc,cat,\nc,dog,",
        "id,label,score,occluded\na,cat,5,0\na,dog,3,1\nb,dog,4,0\nc,,1,",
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
    with pytest.raises(InputError, match=r"tags\.csv.*Windows-1252 or GBK.*--encoding"):
        read_dataset(write(table, f"image,tags\na.jpg,{tag}\n", encoding))
    assert tags_of(table, encoding=encoding) == {"a.jpg": [tag]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("image,tags\n", "no images"),
        ("image,tags\na.jpg,cat\n,dog", "line 3 names no image"),
        ('image,tags\na.jpg,"cat\nb.jpg,dog\n', "line 2 has a quotation mark"),
        ("image,cat\na.jpg,1\nb.jpg,0\nc.jpg,?", r"line 4 has '\?' under cat"),
        ("image,colour,animal\na.jpg,red,cat", "no column is named tags.*colour.*animal"),
        ("image_name,tags\na,cat\nb,dog\nc,cat dog", "'cat dog' may be.*--tag-separator space"),
        ("image_name,tags\na,clear primary\nb,partly_cloudy primary", "--tag-separator space"),
        ("id,target\na,16 0\nb,5", "--tag-separator space"),
        ("image,tags\na,cat\nb,dog\nc,cat/dog", "--tag-separator '/'"),
        ("image,label,confidence\na.jpg,cat,0.2", "line 2 has '0.2'.*--min-confidence"),
        ("image,label,score\na.jpg,cat,0.2", "line 2 has '0.2'.*--min-confidence"),
        ("id,label,seen\na,cat,1\na,dog,0\nb,dog,1", "seen may say whether.*--ignore-column seen"),
        ("id,class,label\na,cat,1\na,dog,0\nb,dog,1", "label may say whether"),
        ("image,tags\na,#cat #dog\nb,#yak", "--tag-separator space"),
        ("image,tags\na,cat\nb,#REF!", "'#REF!' does not look like a tag"),
        ("image,tags\na,cat\nb,?", r"'\?' does not look like a tag.*--keep-class"),
        ("id,label,Usage\na,cat,Training\nb,dog,PublicTest", "'PublicTest' under Usage"),
        ("image,label,category\na.jpg,cat,indoor", "label, category may each.*--tag-column"),
        ("image,animal,night\na.jpg,cat,1\nb.jpg,dog,0", "animal, night may each.*--ignore-column"),
        ("image,label,blurred\na.jpg,1,0\nb.jpg,0,1", "label, blurred may each"),
        ("image,cat,dog\na.jpg,2,1\nb.jpg,0,0\nc.jpg,3,1", "line 2 has '2' under cat"),
        ("image,cat\na.jpg,●\nb.jpg,", "found cat .●."),
        ("image,caption\na.jpg,a cat", "no column is named tags"),
        ("image,taken\na.jpg,2024-05-01", "no column is named tags"),
        ("image,label\na.jpg,1\nb.jpg,0\nc.jpg,?", r"line 4 has '\?' under label"),
        ("image,weight\na.jpg,3.5", "no column is named tags"),
        ('image,labels\na.jpg,"[1, 0]"\nb.jpg,"[0, 1]"', "lists of 0 and 1"),
        ('image,labels\na.jpg,"{""cat"": true, ""dog"": false}"', "line 2 has no class"),
        ("image,tags,split\na.jpg,cat,train\nb.jpg,cat,", "line 3 has '' under split.*--split all"),
        ("image,tags,split\na.jpg,cat,0\nb.jpg,cat,1", "--split all"),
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


@pytest.mark.parametrize(
    ("text", "options", "tags"),
    [
        ("image_name,tags\na,cat\nb,dog\nc,cat dog", {"tag_separator": "space"}, ["cat", "dog", "cat;dog"]),
        ("image_name,tags\na,cat\nb,dog\nc,cat dog", {"tag_separator": "none"}, ["cat", "dog", "cat dog"]),
        ("image,tags\na,traffic light\nb,dog\nc,hot dog", {}, ["traffic light", "dog", "hot dog"]),
        ("image,tags\na,red car\nb,red bus\nc,blue car", {}, ["red car", "red bus", "blue car"]),
        ('image,tags\na,"tench, Tinca"\nb,x;y\nc,', {"tag_separator": ";"}, ["tench, tinca", "x;y", ""]),
        ("id,label\na,1\nb,0\nc,1", {}, ["label", "", "label"]),
        ("id,has_cactus\na,1\nb,0\nc,1", {}, ["has_cactus", "", "has_cactus"]),
        ("id,label\na,1\nb,0\nc,1", {"keep_classes": ("0",)}, ["1", "0", "1"]),
        ("id,label\na,1\nb,0\nc,2", {}, ["1", "0", "2"]),
        ("id,xmin,class\na,5,1\nb,5,0\nc,5,1", {}, ["1", "0", "1"]),
        ("id,x,Target\na,5,1\nb,,0\nc,5,1", {}, ["target", "", "target"]),
        ("id,bus,train\na,1,0\nb,0,1\nc,0,0", {}, ["bus", "train", ""]),
        ("id,test\na,1\nb,0\nc,1", {"tag_columns": ("test",)}, ["test", "", "test"]),
        ("id,label\na,cat\nb,Empty\nc,none", {"keep_classes": ("EMPTY",)}, ["cat", "empty", ""]),
        ("id,label,conf\na,cat,0.9\nb,cat,0.2\nc,cat,0.5", {"min_confidence": 0.5}, ["cat", "", "cat"]),
        ("id,pet,night\na,cat,1\nb,,1\nc,,0", {"tag_columns": ("Pet",)}, ["cat", "", ""]),
        ("id,pet,night\na,cat,1\nb,,1\nc,,0", {"ignore_columns": ("pet",)}, ["night", "night", ""]),
        ("shot,kind\na,cat\nb,dog\nc,", {"image_column": "shot"}, ["cat", "dog", ""]),
        ("id,0,1\na,1,0\nb,0,1\nc,0,0", {"keep_classes": ("0", "1")}, ["0", "1", ""]),
        ("id,text,date\na,1,0\nb,0,1\nc,0,0", {}, ["text", "date", ""]),
        ("id,label,set\na,train,A\nb,bus,B\nc,bus,A", {}, ["train", "bus", "bus"]),
    ],
)
def test_what_is_certain_or_settled_by_an_option(table, text, options, tags):
    assert [";".join(found) for found in tags_of(write(table, text), **options).values()] == tags


def test_a_name_for_nothing_is_reported(table, said):
    read_dataset(write(table, "image,tags\na.jpg,cat\nb.jpg,empty"))
    assert "empty. That makes 1 images negatives. --keep-class 'empty'" in said.text


@pytest.mark.parametrize(
    "column",
    [
        *("split train val test", "Set Training validation TEST", "part train dev test"),
        *("is_valid 0 1 1", "is_training_image 1 0 0", "train yes no no", "test 0 1 1"),
    ],
)
def test_a_column_of_splits(table, column):
    header, *splits = column.split()
    write(
        table,
        f"image,label,{header}\n" + "".join(f"{n},cat,{s}\n" for n, s in zip(TAGS, splits, strict=True)),
    )
    assert list(tags_of(table)) == list(tags_of(table.parent)) == ["a.jpg"]
    has_two_splits = splits[1] == splits[2]
    assert list(tags_of(table, split="val")) == (["b.jpg", "c.jpg"] if has_two_splits else ["b.jpg"])
    assert list(tags_of(table, only="all")) == list(TAGS)
    if not has_two_splits:
        assert list(tags_of(table, only="test")) == ["c.jpg"]


def test_namesakes_in_two_splits(tmp_path):
    photos(tmp_path, "train/1.jpg", "test/1.jpg")
    table = write(tmp_path / "t.csv", "image,tags,split\n1.jpg,cat,train\n1.jpg,dog,test")
    dataset = read_dataset(table, split="val")
    assert (dataset.classes, dataset.images[0].path) == (["dog"], tmp_path / "test/1.jpg")


@pytest.mark.parametrize(
    ("place", "name"),
    [("valid/tags.csv", "1.jpg"), ("val.csv", "1.jpg"), ("tags.csv", "valid/1.jpg"), ("lists/val.csv", "1")],
)
def test_a_missing_image_is_not_borrowed_from_another_split(tmp_path, place, name):
    photos(tmp_path, "train/1.jpg", "valid/2.jpg")
    with pytest.raises(InputError, match="1 of 1 images are missing"):
        read_dataset(write(tmp_path / place, f"image,tags\n{name},cat"))


def test_text_that_is_not_used_need_not_decode(table):
    write(table, "image,tags,Qui l\u2019a vu\na.jpg,cat;dog,Zo\u00eb\u2019s\nb.jpg,dog,\nc.jpg,,", "cp1252")
    assert tags_of(table) == tags_of(table.parent) == TAGS


def test_an_upload_is_found_under_its_own_name(tmp_path):
    photos(tmp_path, "my cat (1).jpg")
    table = write(tmp_path / "t.csv", "choice,image\ncat,/data/upload/3/3f2a9c1b-my_cat_1.jpg")
    assert tags_of(table) == {"my cat (1).jpg": ["cat"]}


def test_a_workbook(table):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Tags for the photos of May"])
    sheet = workbook.create_sheet("May")
    for row in (
        ["Pets"],
        [],
        ["Image", "cat", "dog"],
        ["a.jpg", 1.0, True],
        ["b.jpg", 0],
        ["c.jpg", None, False],
    ):
        sheet.append(row)
    sheet.merge_cells("C4:C5")
    workbook.save(table.with_name("tags.xlsx"))
    write(table.with_name("~$tags.xlsx"), "Excel has it open")
    assert tags_of(table.parent) == TAGS
    workbook.copy_worksheet(sheet)
    workbook.save(table.with_name("tags.xlsx"))
    with pytest.raises(InputError, match="2 sheets hold tags"):
        read_dataset(table.parent)
    with pytest.raises(InputError, match=r"tags\.xlsx: not a readable workbook"):
        read_dataset(write(table.with_name("tags.xlsx"), "image,tags"))


@pytest.mark.parametrize(
    "fields",
    [
        lambda tags: {"labels": tags, "text": "a photo"},
        lambda tags: {"label": ", ".join(tags) or None},
        lambda tags: {"objects": {"bbox": [[1, 1, 5, 5]] * len(tags), "categories": tags}},
        lambda tags: {"cat": "cat" in tags, "dog": int("dog" in tags)},
    ],
)
def test_hugging_face_metadata(table, fields):
    records = [{"file_name": name, **fields(tags)} for name, tags in TAGS.items()]
    write(table.with_name("metadata.jsonl"), "".join(f"{json.dumps(record)}\r\n" for record in records))
    assert tags_of(table.parent) == TAGS
