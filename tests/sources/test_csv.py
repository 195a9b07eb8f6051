import csv
import gzip
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import DataError, Pipeline, SpecError, ops
from feedline.sources import Csv, ImageFolder
from support.data import by_id, write
from support.datasets import outcomes
from support.scans import reader_of
from support.tiers import examples

CLEAN = "path,label\nin/a.jpg,émeu\nin/b c.JPG,cat\nin/a.jpg,émeu\n"
SAMPLES = [{"image": b"A", "label": 1}, {"image": b"B", "label": 0}, {"image": b"A", "label": 1}]
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "named separator": "sep=:\n" + CLEAN.replace(",", ":"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "old Mac": CLEAN.replace("\n", "\r").rstrip(),
    "loose accents": unicodedata.normalize("NFD", CLEAN[:25]) + CLEAN[25:],
    "header case": CLEAN.replace("path,label", " File Name , CLASS "),
    "own names": CLEAN.replace("path,label", "Foto,Art"),
    "no header": CLEAN.partition("\n")[2],
    "empty rows and cells": "\n,,\n" + CLEAN.replace("\n", ",,\n,,\n  \n"),
    "title": "Birds, and others,\nExported,2020-01-02\n\n" + CLEAN,
    "title and semicolons": "Birds, cats, and others;\n" + CLEAN.replace(",", ";"),
    "title and no header": "Birds\n" + CLEAN.partition("\n")[2],
    "remarks": f"# made by hand\n{CLEAN}# the end\n",
    "joined": CLEAN.replace("cat\n", "cat\n\ufeffpath,label\n"),
    "pandas index": ",label,path\n0,émeu,in/a.jpg\n1,cat,in/b c.JPG\n2,émeu,./in/a.jpg\n",
    "pandas floats": CLEAN.replace("émeu", "1.0").replace("cat", "0.0"),
    "spaces": 'in/a.jpg 1\n"in/b c.JPG" 0\nin/a.jpg 1\n',
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.fixture
def table(tmp_path):
    write(tmp_path / "set/in/a.jpg", "A")
    write(tmp_path / "set/in/b c.JPG", "B")
    return lambda content, *fields, **keys: Csv(
        write(tmp_path / "set/t.csv", content), *fields, **keys
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_people_save_it(table, variant):
    assert outcomes(table(VARIANTS[variant])) == SAMPLES


@examples(60)
@given(
    captions=st.lists(st.text('a,;\t|" \n', max_size=8).map("x{}x".format), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    with_paths=st.booleans(),
)
def test_cells_are_what_the_csv_module_wrote(table, captions, separator, quoting, with_paths):
    file = io.StringIO()
    rows = [("caption", "file"), *((text, "in/a.jpg" if with_paths else "b") for text in captions)]
    csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    assert [sample["caption"] for sample in outcomes(table(file.getvalue()))] == captions


def test_a_shuffled_table_gives_what_the_folder_gives(tmp_path, photos, client, host):
    rows = [f"{f.relative_to(photos)},{f.parent.name}\n" for f in sorted(photos.rglob("*.jpg"))]
    write(tmp_path / "1.csv", "".join(["image,label\n", *rows[:20]]))
    write(tmp_path / "2.csv", "".join(["Image,Label\n", *rows[20:]]).replace(",", ";"))

    def epoch(source):
        pipeline = Pipeline(source).map(ops.Decode(), ops.RandomResizedCrop(16))
        name = host(pipeline.shuffle().batch(8))
        return by_id(client.loader(name)), client.describe(name)["classes"]

    assert epoch(Csv(tmp_path, root=photos)) == epoch(ImageFolder(photos))


@pytest.mark.parametrize(
    ("cells", "keys", "values"),
    [
        ("1 -2", {}, [1, -2]),
        ("0.5 1,250.25 1e3", {}, [0.5, 1250.25, 1000.0]),
        ("0,5 1.250,25 1,250", {}, [0.5, 1250.25, 1.25]),
        ("1,250 3", {"decimal": ","}, [1.25, 3.0]),
        ("1,250 3", {"decimal": "."}, [1250, 3]),
        ("007 12", {}, ["007", "12"]),
        ("12345678901234567890 1", {}, ["12345678901234567890", "1"]),
        ("TRUE no", {"fields": {"x": {"dtype": "bool"}}}, [True, False]),
    ],
)
def test_numbers_as_they_are_written(table, cells, keys, values):
    content = "Name;X\n" + "".join(f"a;{cell}\n" for cell in cells.split())
    assert repr([sample["x"] for sample in outcomes(table(content, **keys))]) == repr(values)


def test_fields_and_class_indexing(table):
    content = "Photo,Mask file,Bird species,Note\nin/a.jpg,in/b c.JPG,7,\nin/a.jpg,in/a.jpg,owl,x"
    fields = {"image": "photo", "mask": {"key": "mask_file", "dtype": "bytes"}, "note": {}}
    source = table(content, fields | {"label": "BirdSpecies"}, class_indexing={7: 3, "tit": 0})
    good, bad = outcomes(source)
    assert good == {"image": b"A", "mask": b"B", "note": "", "label": 3}
    assert "line 3, in/a.jpg, in/a.jpg: the column 'bird_species' is 'owl', which class_" in bad
    assert list(reader_of(source).indexed_values("label")) == [3, None]


def test_classes_that_look_alike_are_pointed_out(table):
    about = reader_of(table(CLEAN + "in/a.jpg,Cat.")).index.summary.about
    assert about["classes"] == {"Cat.": 0, "cat": 1, "émeu": 2}
    assert about["warnings"][0].startswith("'Cat.' and 'cat' are two classes")


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("in/gone.jpg,1", "names 'in/gone.jpg', which was no file"),
        ("in,1", "names 'in', which was no file"),
        (",1", "the column 'path' is empty"),
        ("in/a.jpg", "the column 'label' is empty"),
        ("in/a.jpg,oops", "the column 'label' is 'oops', which is not a number"),
        ("in/a.jpg,1,5", "it has 3 cells, not 2"),
        ('"in/a.jpg"x,1', "a quote is not closed"),
    ],
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_bad_row_is_named_and_spoils_no_other(table, row, fault, place):
    rows = ["in/a.jpg,4", "in/a.jpg,5"]
    rows.insert(place, row)
    found = outcomes(table("\n".join(["path,label", "", *rows])))
    assert f"t.csv, line {place + 3}" in found[place]
    assert fault in found.pop(place)
    assert found == [{"image": b"A", "label": 4}, {"image": b"A", "label": 5}]


@pytest.mark.parametrize("row", [",cat", "photo,1", '"in/a.jpg"x,cat'])
def test_a_bad_first_row_is_not_taken_for_a_title(table, row):
    bad, *rest = outcomes(table(f"{row}\nin/a.jpg,cat\nin/a.jpg,cat"))
    assert "t.csv, line 1" in bad
    assert [sample["image"] for sample in rest] == [b"A", b"A"]


def test_a_missing_file_follows_on_error_but_a_changed_one_never(table, tmp_path, client, host):
    pipeline = Pipeline(table(CLEAN + "gone.jpg,cat")).batch(4)
    with pytest.raises(DataError, match=r"t\.csv, line 5, gone\.jpg"):
        list(client.loader(host(pipeline)))
    (batch,) = client.loader(name := host(pipeline.on_error("skip")))
    assert (batch["label"].tolist(), len(batch.skipped)) == ([1, 0, 1], 1)
    assert "1 file(s) do not exist" in client.describe(name)["warnings"][0]
    write(tmp_path / "set/in/a.jpg", "longer")
    with pytest.raises(DataError, match=r"in/a\.jpg has changed"):
        list(client.loader(name, seed=1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("in/", ""), r"none of the files.*line 2 \(looked for .*set/a\.jpg\).*root"),
        (CLEAN.replace("in/", "C:\\in\\"), r"looked for C:/in/a\.jpg.*paths are relative"),
        (CLEAN.encode("cp1252"), "line 2 is not UTF-8; save it as CSV UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04\x14\x00", "a workbook"),
        (CLEAN.replace("cat", '"cat'), "line 3: a quote is not closed"),
        ("path,label,Label\nin/a.jpg,1,2", "2 columns named 'label'"),
        ("path;size;n\nin/a.jpg;1.250;1", "'1.250', which could be a fraction or thousands"),
        ("path,label\n", "no samples"),
    ],
)
def test_what_cannot_be_read_is_named(table, content, message):
    with pytest.raises((DataError, SpecError), match=message):
        reader_of(table(content))


@pytest.mark.parametrize("way", ["absolute", "dots", "link"])
def test_a_row_cannot_lead_outside_the_data_roots(table, tmp_path, host, way):
    (tmp_path / "set/link.jpg").symlink_to(__file__)
    cell = {"absolute": __file__, "dots": "../" * 30 + __file__, "link": "link.jpg"}[way]
    with pytest.raises(SpecError, match=r"t\.csv, line 5: .*outside the data roots"):
        host(Pipeline(table(f"{CLEAN}{cell},cat")))


def test_numbers_parted_by_spaces_are_not_one_number(tmp_path):
    file = write(tmp_path / "t.csv", "text,tags\na,147 616 813\nb,51 616\nc,13 1093\n")
    assert [row["tags"] for row in outcomes(Csv(file))] == ["147 616 813", "51 616", "13 1093"]


def test_a_remark_with_a_comma_makes_no_class(tmp_path):
    write(tmp_path / "a.jpg", b"A")
    file = write(tmp_path / "t.csv", "path,label\na.jpg,cat\n# from May, June\na.jpg,dog\n")
    assert [row["label"] for row in outcomes(Csv(file))] == [0, 1]


def test_texts_need_no_header_if_their_columns_are_asked_by_number(tmp_path):
    file = write(tmp_path / "t.csv", '"3","Shares fall"\n"1","Rain"\n')
    assert outcomes(Csv(file, {"label": "column_1", "text": "column_2"})) == [
        {"label": 3, "text": "Shares fall"},
        {"label": 1, "text": "Rain"},
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("body,kind\nhello,post\nhi,comment\nyo,post\n", "line 1 or line 3 could be the header"),
        ('text,label\na,"1,2"\nb,3\n', "'1,2', which could be a fraction or several labels"),
    ],
)
def test_what_reads_two_ways_is_refused(tmp_path, table, message):
    with pytest.raises(DataError, match=message):
        reader_of(Csv(write(tmp_path / "t.csv", table)))


def test_texts_may_look_like_numbers_or_the_header(tmp_path):
    texts = ["12", "14", "text"]
    file = write(tmp_path / "t.csv", "\n".join(["text", *texts]))
    assert outcomes(Csv(file)) == [{"text": text} for text in texts]
