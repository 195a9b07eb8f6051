"""No row of a table vanishes or changes without a word."""

import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import DataError, SpecError
from feedline.sources import Csv
from feedline_service.sources.columnar import csv as csv_source
from support.data import write
from support.datasets import outcomes
from support.scans import reader_of
from support.tiers import examples


@pytest.fixture
def table(tmp_path):
    for name in ("a.jpg", "b.jpg", "#1.jpg"):
        write(tmp_path / name, name)
    return lambda content, *fields, **keys: Csv(write(tmp_path / "t.csv", content), *fields, **keys)


def about(source):
    return reader_of(source).index.summary.about


def warned(source):
    return "\n".join(about(source).get("warnings", ()))


def column(source, name):
    return [sample[name] for sample in outcomes(source)]


ROWS = {
    "hello,a": None,
    "#monday again,": None,
    '"#1 fan"': None,
    '"two\nlines",b': None,
    "too,many,cells": None,
    "# a remark": "rows that are remarks",
    "": "rows that are blank",
    " ,": "rows that are blank",
    "text,title": "rows that repeat the header",
}


@examples(60)
@given(rows=st.lists(st.sampled_from(list(ROWS)), max_size=8), titles=st.integers(0, 2))
def test_each_row_is_a_sample_or_is_counted(table, rows, titles):
    content = "".join(
        f"{row}\n" for row in [*["Posts"] * titles, "text,title", *["a,b"] * 9, *rows]
    )
    reasons = [*filter(None, map(ROWS.get, rows)), *["rows above the table"] * titles]
    reader = reader_of(table(content))
    assert reader.index.summary.about["left_out"] == {why: reasons.count(why) for why in reasons}
    assert 1 + len(reader) + len(reasons) == len(list(csv.reader(io.StringIO(content))))


def test_among_pictures_a_row_that_begins_with_a_hash_is_data_if_it_has_a_path(table):
    source = table("path,label\na.jpg,1\n# from May, June\n#padded,\n#1.jpg,2\n")
    assert column(source, "image") == [b"a.jpg", b"#1.jpg"]
    assert about(source)["left_out"] == {"rows that are remarks": 2}


@examples(60)
@given(
    texts=st.lists(st.text('ab,\t" \n#', min_size=1, max_size=8), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
    name=st.sampled_from(["text", "answer"]),
)
def test_quoted_texts_are_what_the_csv_module_wrote(table, monkeypatch, texts, separator, name):
    monkeypatch.setattr(csv_source, "_ROWS_AT_ONCE", 2)
    rows = [("label", name), *((f" {number} ", text) for number, text in enumerate(texts))]
    csv.writer(file := io.StringIO(), delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    found = outcomes(table(file.getvalue(), ["label", name]))
    assert found == [{"label": number, name: text} for number, text in enumerate(texts)]


@pytest.mark.parametrize(
    "odd",
    [
        {2: '"Best film ever', 7: 'the screen is 12"'},
        {2: '"', 4: '"'},
        {0: '"Never closed'},
        {299: '"Never closed'},
        {3: '"Great" film', 250: '"So" it goes'},
    ],
)
@pytest.mark.parametrize(
    ("form", "stored"), [("{n}\t{text}\n", bytes), ("{text}\t{n}\n", gzip.compress)]
)
def test_tabs_that_were_written_with_no_quoting(table, odd, form, stored):
    texts = [odd.get(n, f"review {n}") for n in range(300)]
    rows = [form.format(n=n, text=text) for n, text in enumerate(texts)]
    content = stored("".join([form.format(n="label", text="text"), *rows]).encode())
    assert outcomes(table(content)) == [{"label": n, "text": text} for n, text in enumerate(texts)]
    assert "set quotes to false or true" in warned(table(content))
    assert column(table(content, quotes=False), "text") == texts
    assert not warned(table(content, quotes=False))


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"Best,1\nb,0\nc 12",1\n',
        'text\tlabel\n"Best\t1\nc 12"\t1\n',
        'text\tlabel\n"Best\t1\nb\nb\t0\nc 12"\t1\n',
        'text\n"Best\nb\nc 12"\n',
    ],
)
def test_a_quote_that_may_have_swallowed_rows_is_pointed_out(table, content):
    assert "t.csv, line 2: a quote makes one row of" in warned(table(content))
    assert len(outcomes(table(content, quotes=True))) == 1
    assert not warned(table(content, quotes=True))
    assert len(outcomes(table(content, quotes=False))) == content.count("\n") - 1


def test_an_open_quote_comes_with_the_way_out(table):
    assert "quotes: false" in outcomes(table('text,label\na,1\n"b" c,2\n'))[1]
    with pytest.raises(DataError, match=r"line 2: a quote is not closed.*quotes: false"):
        reader_of(table('text,label\n"a,1\nb,2\n'))


@pytest.mark.parametrize("places", [[0], [9], [3, 4, 5], range(0, 20, 3)])
def test_texts_that_end_like_a_picture_stay_texts(table, places):
    answers = [f"save it as {n}.jpg" if n in places else f"answer {n}" for n in range(20)]
    source = table("question,answer\n" + "".join(f"why,{each}\n" for each in answers))
    assert outcomes(source) == [{"question": "why", "answer": each} for each in answers]


def test_if_most_texts_do_the_advice_works(table):
    content = "question,answer\nwhy,no\nhow,as x.jpg\nwho,y.jpg\n"
    with pytest.raises(SpecError, match="If they are not paths, declare dtype: text"):
        reader_of(table(content))
    fields = {"question": {}, "answer": {"dtype": "text"}}
    assert column(table(content, fields), "answer") == ["no", "as x.jpg", "y.jpg"]


def test_one_column_with_the_row_numbers_that_pandas_writes(table):
    assert outcomes(table(",answer\n0,yes\n1,no\n")) == [{"answer": "yes"}, {"answer": "no"}]
    source = table(",photo\n7,a.jpg\n3,b.jpg\n")
    assert outcomes(source) == [{"image": b"a.jpg"}, {"image": b"b.jpg"}]
    assert about(source)["corrections"]
    assert column(table(",Survey\nid,answer\n0,yes\n"), "answer") == ["yes"]


def test_a_column_that_only_later_files_have_is_warned_of(tmp_path):
    write(tmp_path / "0.csv", "text\na\n")
    for name in ("1.csv", "2.csv"):
        write(tmp_path / name, "Text,stars\nb,5\n")
    assert about(Csv(tmp_path))["warnings"] == [
        f"left out, since the first file lacks them: stars of {tmp_path}/1.csv"
    ]
    assert not warned(Csv(tmp_path, ["text"]))


def test_a_separator_is_found_though_most_cells_are_empty(table):
    assert column(table("word,gloss\na,\nb,\nc,\nd,x\n"), "word") == list("abcd")


@pytest.mark.parametrize(
    ("labels", "is_doubtful"),
    [
        (["cat|dog", "cow"], True),
        (["cat; dog", "cow"], True),
        (["3 17", "2 5"], True),
        (["['cat', 'dog']", "['cat']"], True),
        (["cat,dog", "cat", "dog"], True),
        (["clear water", "clear road", "haze road", "haze water", "clear"], True),
        (["tench, Tinca tinca", "goldfish, Carassius auratus"], False),
        (["sea lion", "lion", "T-shirt/top"], False),
    ],
)
def test_several_labels_in_a_cell_are_pointed_out(table, labels, is_doubtful):
    source = table("image,label\n" + "".join(f'a.jpg,"{each}"\n' for each in labels))
    assert ("looks like several labels" in warned(source)) == is_doubtful
    assert list(about(source)["classes"]) == sorted(labels)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("image,label\na.jpg,cat\ngone.jpg,ant\n", "such as 'ant', are only in rows whose file"),
        ("image,label\na.jpg,1\nb.jpg,2\n./a.jpg,3\n", "an earlier row names, such as"),
        ("image,label\na.jpg,cat\nb.jpg,N/A\n", "'N/A' is a class"),
        ("Asked,,Rated\nq,a,by\nwhy,no,Ann\n", "has no name for column 2, which is left out"),
        ("3,Shares fall\n1,Rain\n", "line 1 is taken for the header, though '3'"),
        ("# by Ann, in May\nq,a\nwhy,no\n", "line 1 is taken for the header, though '# by Ann'"),
    ],
)
def test_what_is_doubtful_is_warned_of(table, content, warning):
    assert warning in warned(table(content))


def test_a_picture_may_have_several_captions(table):
    assert not warned(table("image,caption\na.jpg,a cat\na.jpg,a pet\n"))


@pytest.mark.parametrize(
    ("content", "released", "was_misread"),
    [
        (
            "image,label\na.jpg,cat|dog\ngone.jpg,ant\n# a remark, too\na.jpg,cat\n",
            "6f3d65dc",
            False,
        ),
        ('image,label,size\n" a.jpg"," cat "," 3"\n"b.jpg"x,dog,4\n', "7ef2e8a6", False),
        ('text\tlabel\n"a ""b"""\t1\n"c\nd"\t2\n\n#e\n', "fa0bc718", False),
        ('text\tlabel\n12" wide\t1\n', "e386e07f", False),
        ("text,label\nsee x.jpg,1\nb,2\nc,3\nd,4\n", "9f174ab5", False),
        ("text,title\na,b\n#c,\nd,e\n", "7cae9958", True),
        ('answer,label\na,1\n" b",2\n', "368d9770", True),
        ('text\tlabel\n"a\t1\nb\t2\nc"\t3\n', "8593e03b", True),
        (
            "q,a\nb,c\nb,c\nb,c\nb,c\nb,c\nb,c\nb,c\nb,c\nb,c\nd,x.jpg\ne,f\ne,f\ne,f\ne,f\ne,f\ne,f\ne,f\ne,f\ne,f\n",
            "a0c1699a",
            True,
        ),
        ("word,gloss\na,\nb,\nc,\nd,x\n", "3c8d5d46", True),
    ],
)
def test_only_a_table_that_was_misread_has_another_digest(table, content, released, was_misread):
    """`released` begins the digest that the last release gave."""
    summary = reader_of(table(content)).index.summary
    assert (not summary.content.startswith(released)) == was_misread
    assert ("corrections" in summary.about) == was_misread
