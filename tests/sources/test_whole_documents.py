"""`packed` with transforms, labels and whole documents."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline import DataError, Pipeline, SpecError, ops, sources
from feedline_service.order.best_fit import BestFit
from support.chat import (
    by_hand,
    conversations,
    talk,
    write_conversations,
    write_model,
    write_records,
)
from support.data import frozen, reference_data
from support.scans import read_all, reader_of
from support.tiers import examples, hub_model, library
from support.tokens import END, prose, reference, write_jsonl

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


def rows_by_best_fit(lengths, room):
    gaps = []
    for length in sorted(lengths, reverse=True):
        fitting = [number for number, gap in enumerate(gaps) if gap >= length]
        if not fitting:
            fitting, gaps = [len(gaps)], [*gaps, room]
        gaps[min(fitting, key=gaps.__getitem__)] -= length
    return sorted(room - gap for gap in gaps)


def segments_of(rows, name="input_ids"):
    """It checks each row's form on the way."""
    found = []
    for row in rows:
        sizes = np.bincount(row["segment_ids"])
        padding = [0] * sizes[0]
        assert row["segment_ids"].tolist() == [
            *np.repeat(range(1, len(sizes)), sizes[1:]),
            *padding,
        ]
        assert (
            row["position_ids"].tolist() == [n for size in sizes[1:] for n in range(size)] + padding
        )
        assert "labels" not in row or (row["labels"][row["position_ids"] == 0] == -100).all()
        found += [row[name][row["segment_ids"] == n].tolist() for n in range(1, len(sizes))]
    return found


def rows_in(loader):
    return [row for batch in loader for row in batch.unbatch(valid_only=True)]


def ids_file(folder, documents):
    return sources.Jsonl(write_records(folder / "ids.jsonl", ({"input_ids": d} for d in documents)))


@examples(200)
@given(
    st.integers(1, 60).flatmap(
        lambda n: st.tuples(st.just(n), st.lists(st.integers(1, n), min_size=1, max_size=150))
    )
)
def test_rows_are_filled_just_as_best_fit_decreasing_fills_them(case):
    room, lengths = case[0], np.array(case[1])
    fit = BestFit(np.bincount(lengths, minlength=room + 1), room)
    rows, slots = np.concatenate([fit.place(lengths[:7]), fit.place(lengths[7:])], axis=1)
    assert sorted(np.bincount(rows, lengths)) == rows_by_best_fit(case[1], room)
    for row, count in enumerate(fit.documents_in_rows()):
        assert sorted(slots[rows == row]) == list(range(count))


def test_packed_conversations_are_whole_and_keep_their_labels(client, host, model, tmp_path):
    source = sources.Jsonl(write_conversations(tmp_path / "c.jsonl", talks := conversations(120)))
    expected = [by_hand(model, each) for each in talks]
    packed = sources.Packed(source, length=900, transforms=[ops.Chat(model)], documents="whole")
    loader = client.loader(host(Pipeline(packed).shuffle().batch(4)))
    rows = rows_in(loader)
    found = zip(segments_of(rows), segments_of(rows, "labels"), strict=True)
    assert sorted(found) == sorted(expected)
    sizes = [len(ids) for ids, _ in expected]
    assert len(rows) == len(rows_by_best_fit(sizes, 900))
    counts = {"documents": 120, "tokens": sum(sizes), "cut": 0, "skipped": 0}
    assert loader.describe()["packed"] == counts
    assert rows[0]["labels"].dtype == np.int64
    by_workers = Pipeline(packed).map(ops.Constant("n", 1), ops.Select(list(rows[0]))).shuffle()
    assert frozen(rows_in(client.loader(host(by_workers.batch(3))))) == frozen(rows)


@pytest.mark.full
def test_split_conversations_learn_nothing_across_a_boundary(client, host, model, tmp_path):
    source = sources.Jsonl(write_conversations(tmp_path / "c.jsonl", talks := conversations(9)))
    packed = sources.Packed(source, length=50, transforms=[ops.Chat(model)])
    rows = rows_in(client.loader(host(Pipeline(packed).batch(4))))
    labels = [label for each in talks for label in by_hand(model, each)[1]]
    labels[::50] = [-100] * len(rows)
    assert [label for each in segments_of(rows, "labels") for label in each] == labels


def test_a_document_that_is_too_long_is_refused_cut_or_left_out(tmp_path):
    documents = [[1, 2], [3, 4, 5, 6, 7], [8], [9] * 6]
    source = ids_file(tmp_path, documents)
    with pytest.raises(DataError, match=r"line 4 has 6 tokens.*room for 4.*too_long"):
        read_all(sources.Packed(source, length=4, documents="whole"))
    for action, kept, cut, left_out in [
        ("cut", [d[:4] for d in documents], 2, 0),
        ("skip", [[1, 2], [8]], 0, 2),
    ]:
        packed = sources.Packed(source, length=4, documents="whole", too_long=action)
        assert sorted(segments_of(read_all(packed))) == kept
        about = reader_of(packed).index.summary.about
        assert (about["packed"]["cut"], sum(about["left_out"].values())) == (cut, left_out)
    with pytest.raises(SpecError, match="it left out 1 documents that are too long"):
        read_all(
            sources.Packed(
                ids_file(tmp_path, [[1, 2]]), length=1, documents="whole", too_long="skip"
            )
        )
    with pytest.raises(SpecError, match="only for documents: whole"):
        sources.Packed(source, length=4, too_long="cut")


def test_a_limit_counts_rows_and_reads_no_further(tmp_path):
    source = ids_file(tmp_path, [[1, 2, 3]] * 200 + [[-1]])
    assert len(read_all(sources.Packed(source, length=7, documents="whole", limit=5))) == 5


def test_a_column_of_labels_is_kept_and_checked(tmp_path):
    def packed(*records, **settings):
        file = write_records(
            tmp_path / "ids.jsonl", ({"input_ids": [1, 2, 3]} | r for r in records)
        )
        return read_all(sources.Packed(sources.Jsonl(file), length=4, **settings))

    labelled = {"labels": [-100, -100, 3]}
    assert packed(labelled)[0]["labels"].tolist() == [-100, -100, 3, -100]
    assert packed({}, labels=True)[0]["labels"].tolist() == [-100, 2, 3, -100]
    assert "labels" not in packed(labelled, labels=False)[0] | packed({"labels": 1})[0]
    with pytest.raises(DataError, match=r"line 2 .* must not be shifted"):
        packed(labelled, {"labels": [2, 3, -100]})
    late = {"input_ids": [1] * 6, "labels": [-100] * 5 + [1]}  # Cutting leaves it nothing to learn.
    assert segments_of(packed(labelled, late, documents="whole", too_long="cut")) == [[1, 2, 3]]


def test_what_says_which_tokens_are_learnt_is_never_lost_in_silence(tmp_path):
    plain, labelled, masked = (
        write_records(tmp_path / f"{number}.jsonl", [{"ids": [1, 2]} | more])
        for number, more in enumerate([{}, {"labels": [-100, 2]}, {"completion_mask": [0, 1]}])
    )

    def packed(source):
        return sources.Packed(source, length=2, field="ids")

    assert "labels" in read_all(packed(sources.Jsonl(labelled)))[0]
    for source, complaint in [
        (packed(sources.Jsonl([plain, labelled])), "no key 'labels'"),
        (
            packed(sources.Concat([sources.Jsonl(plain), sources.Jsonl(labelled)])),
            "no key 'labels'",
        ),
        (packed(sources.Jsonl(masked)), "'completion_mask' would be lost"),
        (
            sources.Concat([packed(sources.Jsonl(each)) for each in (plain, labelled)]),
            "labels: true",
        ),
    ]:
        with pytest.raises(feedline.FeedlineError, match=complaint):
            read_all(source)


@pytest.mark.full
def test_bad_conversations_follow_on_error(client, host, model, tmp_path):
    file = write_conversations(tmp_path / "c.jsonl", [talk("q", "a"), talk("q"), talk("q", "b")])
    pipeline = Pipeline(sources.Packed(sources.Jsonl(file), length=99, transforms=ops.Chat(model)))
    with pytest.raises(DataError, match="line 2 cannot be packed: it has nothing to learn"):
        host(pipeline)
    counts = client.loader(host(pipeline.on_error("skip"))).describe()["packed"]
    assert (counts["documents"], counts["skipped"]) == (2, 1)


@pytest.mark.full
def test_ones_own_code_may_come_before_the_tokenizer(model, tmp_path):
    source = sources.Jsonl(write_jsonl(tmp_path / "t.jsonl", texts := prose(9)))
    packed = sources.Packed(source, model, 500, END, transforms=[str.upper], documents="whole")
    with pytest.warns(UserWarning, match="runs once, before packing"):
        loader = feedline.local(Pipeline(packed), workers=1)
    tokenizer = reference(model / "tokenizer.json")
    with loader:
        found = segments_of(rows_in(loader))
    assert sorted(found) == sorted(tokenizer.encode(text.upper() + END).ids for text in texts)


@pytest.mark.full
@pytest.mark.parametrize("recipe", ["chat", "pretraining"])
def test_a_packed_rows_loss_is_that_of_its_documents_one_by_one(recipe, tmp_path):
    torch, transformers = library("torch"), library("transformers")
    from feedline.torch import padding_free

    llm = transformers.AutoModelForCausalLM.from_pretrained(hub_model(SMOL), dtype=torch.float32)
    file = reference_data("media/chat/loss_weight_parts.jsonl")
    chats = sources.Jsonl(file, limit=5)
    packed = sources.Packed(chats, length=192, transforms=ops.Chat(SMOL), documents="whole")
    if recipe == "pretraining":
        texts = sources.Jsonl(write_jsonl(tmp_path / "t.jsonl", prose(7, longest=20)))
        packed = sources.Packed(texts, SMOL, 64, END, labels=True)
    with feedline.local(Pipeline(packed).batch(3, last="pad"), workers=0) as loader:
        *_, batch = loader
    rows = batch.unbatch(valid_only=True)
    assert (len(rows), len(segments_of(rows)) > 2) == (2, True)

    @torch.no_grad()
    def summed_loss(**inputs):
        return llm(**inputs, num_items_in_batch=1).loss.item()

    labels = segments_of(rows, "labels" if recipe == "chat" else "input_ids")
    alone = sum(
        summed_loss(input_ids=torch.tensor([ids]), labels=torch.tensor([own]))
        for ids, own in zip(segments_of(rows), labels, strict=True)
    )
    names = ("input_ids", "labels", "position_ids")
    as_rows = {name: torch.from_numpy(batch[name][batch.valid]) for name in names}
    assert summed_loss(**padding_free(batch)) == pytest.approx(alone, rel=1e-5)
    assert summed_loss(**as_rows, use_cache=False) == pytest.approx(alone, rel=1e-5)
    assert summed_loss(**as_rows, use_cache=True) != pytest.approx(alone, rel=1e-3)

    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    expected = collate(
        [{"input_ids": i, "labels": own} for i, own in zip(segments_of(rows), labels, strict=True)]
    )
    flat = padding_free({name: values[batch.valid] for name, values in batch.items()})
    for name, value in expected.items():
        torch.testing.assert_close(flat[name], value)
