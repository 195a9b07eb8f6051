"""A run goes on while its data changes, held to its promises by plain counting."""

import json
from collections import Counter, defaultdict
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline import Pipeline, SpecError, StateError, UsageError, ops, sources
from feedline.sources import Balanced, Mix
from support.composed import numbered
from support.data import write
from support.tiers import examples
from support.tokens import END, write_tokenizer

SIZES = {"web": 150, "code": 37, "books": 9}


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    """The thousands of a sample's number tell its member."""
    folder = tmp_path_factory.mktemp("members")
    return {
        name: numbered(folder, 1000 * number, size)
        for number, (name, size) in enumerate(SIZES.items())
    }


@pytest.fixture(scope="module")
def mix(members):
    def make(samples=100, *, named=True, shuffle=True, **weights):
        chosen, names = [members[name] for name in weights], list(weights) if named else ()
        pipeline = Pipeline(Mix(chosen, list(weights.values()), samples, names=names)).batch(4)
        return pipeline.shuffle(7) if shuffle else pipeline

    return make


def run(client, name, state, steps, world_size=1, **flags):
    """The numbers that all ranks get, in the order of positions; and a loader after them."""
    ranks = [client.loader(name, rank=rank, world_size=world_size) for rank in range(world_size)]
    for loader in ranks if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)), **flags)
    numbers = []
    for step in islice(zip(*(loader.forever() for loader in ranks), strict=True), steps):
        shares = [batch["number"][batch.valid].tolist() for batch in step]
        numbers += [share[row] for row in range(4) for share in shares if row < len(share)]
    assert all(loader.state_dict() == ranks[0].state_dict() for loader in ranks)
    for loader in ranks:
        loader.close()
    return numbers, ranks[0]


def by_member(numbers):
    streams = defaultdict(list)
    for number in numbers:
        streams[list(SIZES)[number // 1000]].append(number % 1000)
    return streams


def assert_whole_passes(numbers):
    for name, stream in by_member(numbers).items():
        for start in range(0, len(stream), SIZES[name]):
            one_pass = stream[start : start + SIZES[name]]
            assert len(set(one_pass)) == len(one_pass), name


WEIGHTS = st.dictionaries(st.sampled_from(list(SIZES)), st.integers(1, 4), min_size=1)
LEGS = st.tuples(WEIGHTS, st.sampled_from([30, 101, 2500]), st.integers(0, 40), st.integers(1, 3))


@examples(15)
@given(legs=st.lists(LEGS, min_size=2, max_size=4), shuffle=st.booleans())
@pytest.mark.full
def test_each_member_goes_on_through_any_changes(client, host, mix, legs, shuffle):
    state, seen = None, []
    for weights, samples, steps, world_size in legs:
        name = host(mix(samples, shuffle=shuffle, **weights))
        numbers, loader = run(client, name, state, steps, world_size, allow_data_change=True)
        state, seen = loader.state_dict(), seen + numbers
        counts = {name: len(by_member(seen)[name]) for name in weights}
        assert loader.consumed() == {
            name: {"samples": count, "passes": count / SIZES[name], "tokens": None}
            for name, count in counts.items()
        }
    assert_whole_passes(seen)
    for name, stream in () if shuffle else by_member(seen).items():
        assert stream == [turn % SIZES[name] for turn in range(len(stream))]


@pytest.mark.parametrize("named", [True, False])
def test_members_keep_the_order_of_an_unchanged_run(client, host, mix, named):
    first = host(mix(named=named, web=3, code=1))
    unchanged = by_member(run(client, first, None, 300)[0])
    before, loader = run(client, first, None, 7, 2)
    second = host(mix(80, named=named, books=1, code=2, web=1))
    after, loader = run(client, second, loader.state_dict(), 6 + 20, allow_data_change=True)
    assert (loader.epoch, len(after)) == (2, 80 - 56 + 80)
    assert Counter(number // 1000 for number in after[24:]) == {0: 20, 1: 40, 2: 20}
    for name in ("web", "code"):
        stream = by_member(before + after)[name]
        assert stream == unchanged[name][: len(stream)]
    assert sorted(by_member(after)["books"][:9]) == list(range(9))


def test_later_states_resume_exactly_with_no_flag_and_locally_too(client, host, mix):
    state = run(client, host(mix(web=3, code=1)), None, 9)[1].state_dict()
    name = host(changed := mix(96, code=1, books=1))
    whole, _ = run(client, name, state, 60, allow_data_change=True)
    start, loader = run(client, name, state, 5, 3, allow_data_change=True)
    assert (state["version"], loader.state_dict()["version"]) == (1, 3)
    assert start + run(client, name, loader.state_dict(), 20, 2)[0] == whole[:220]
    with feedline.local(changed, workers=0) as local:
        local.load_state_dict(loader.state_dict())
        assert next(iter(local))["number"].tolist() == whole[60:64]


@pytest.mark.full
def test_a_removed_member_comes_back_where_it_was_even_under_another_name(
    client, host, mix, members
):
    seen, loader = run(client, host(mix(web=1, code=1)), None, 10)
    without = host(mix(code=1))
    _, loader = run(client, without, loader.state_dict(), 3, allow_data_change=True)
    _, loader = run(client, without, loader.state_dict(), 3)
    back = host(Pipeline(Mix([members["web"]], 1, 500, names="crawl")).shuffle().batch(4))
    more, _ = run(client, back, loader.state_dict(), 40, allow_data_change=True)
    assert sorted(by_member(seen + more)["web"][:150]) == list(range(150))


@pytest.mark.full
def test_the_members_of_inner_mixes_and_balanced_classes_go_on_too(client, host, members, tmp_path):
    labelled = Balanced(numbered(tmp_path, 2000, 9, label=[0, 1, 2] * 3))

    def nested(weights):
        inner = Mix([members["code"], labelled], weights, 60, fields="number")
        return host(Pipeline(Mix([inner, members["web"]], weights, 240)).shuffle().batch(4))

    seen, loader = run(client, nested([1, 1]), None, 11)
    more, loader = run(client, nested([3, 1]), loader.state_dict(), 50, allow_data_change=True)
    assert_whole_passes([number for number in seen + more if number < 2000])
    for label in range(3):
        stream = [number for number in by_member(seen + more)["books"] if number % 3 == label]
        assert all(len(set(stream[at : at + 3])) == 3 for at in range(0, len(stream) - 2, 3))
    assert list(loader.consumed())[1:] == ["sources[0].sources[1]", "sources[1]"]


@pytest.mark.full
def test_inner_mixes_may_lose_unnamed_members_and_may_not_share_a_name(client, host, members):
    def outer(*inner, **settings):
        return host(Pipeline(Mix(inner, [1] * len(inner), 40, **settings)).shuffle().batch(4))

    both, one = Mix([members["web"], members["code"]], [1, 1], 20), Mix(members["code"], 1, 20)
    seen, loader = run(client, outer(both, names="all"), None, 5)
    more, _ = run(client, outer(one, names="all"), loader.state_dict(), 20, allow_data_change=True)
    assert_whole_passes(seen + more)
    with pytest.raises(SpecError, match="each have a member 'a'"):
        outer(*(Mix(members[name], 1, 20, names="a") for name in ("web", "code")))


@pytest.mark.full
def test_a_source_that_grows_must_keep_what_its_ids_mean(client, host, mix, members, tmp_path):
    text = sources.Text(write(tmp_path / "1.txt", "cat cat dog"))
    grown = sources.Text([text.path, write(tmp_path / "2.txt", "dog dog")])
    first, other = (write_tokenizer(tmp_path / f"{n}.json", unused=n) for n in range(2))
    state = client.loader(host(Pipeline(sources.Packed(text, first, 4, END)))).state_dict()
    loader = client.loader(host(Pipeline(sources.Packed(grown, first, 4, END))))
    loader.load_state_dict(state, allow_data_change=True)
    counted = [Pipeline(each).map(ops.Split(), ops.Lookup()) for each in (text, grown)]
    for saved, pipeline in [
        (state, Pipeline(sources.Packed(grown, other, 4, END))),
        (client.loader(host(counted[0])).state_dict(), counted[1]),
    ]:
        with pytest.raises(StateError, match="ids would change their meaning"):
            client.loader(host(pipeline)).load_state_dict(saved, allow_data_change=True)
    state = client.loader(host(mix(web=1))).state_dict()
    with pytest.warns(UserWarning, match="a mix of that member alone"):
        run(client, host(Pipeline(members["web"]).batch(4)), state, 1, allow_data_change=True)


@pytest.mark.full
def test_what_cannot_go_on_is_refused_and_leaves_the_loader_as_it_was(client, host, mix, members):
    state = run(client, host(mix(web=1, code=1)), None, 3)[1].state_dict()
    swapped = Mix([members["code"], members["web"]], [1, 1], 100, names=["web", "code"])
    released = {key: value for key, value in state.items() if key != "mix"}
    for pipeline, saved, complaint in [
        (Pipeline(swapped).shuffle().batch(4), state, "member 'web' has other data"),
        (mix(shuffle=False, web=1), state, "shuffle was True and is now False"),
        (mix(web=2, code=1), released, "does not say where the members"),
        (mix(web=2, code=1), state | {"mix": {"members": [{}]}}, "damaged"),
        (mix(web=2).map(ops.Cast("int32", field="number")), state, "other transforms"),
        (Pipeline(members["web"]).shuffle(), state, "only between epochs, and the state is 12"),
    ]:
        loader = client.loader(host(pipeline))
        fresh = loader.state_dict()
        with pytest.raises(StateError, match=complaint):
            loader.load_state_dict(saved, allow_data_change=True)
        assert loader.state_dict() == fresh
    with pytest.raises(StateError, match=r"their mix, .*allow_data_change=True"):
        client.loader(host(mix(web=2, code=1))).load_state_dict(state)
    same = host(mix(named=False, web=1, code=1))
    assert run(client, same, released, 5)[0] == run(client, same, None, 8)[0][12:]


@pytest.mark.full
def test_an_unnamed_member_whose_data_may_have_changed_is_pointed_out(client, host, mix):
    state = run(client, host(mix(named=False, web=1, code=1)), None, 3)[1].state_dict()
    with pytest.warns(UserWarning, match=r"sources\[1\] starts from its beginning"):
        run(client, host(mix(named=False, web=1, books=1)), state, 1, allow_data_change=True)


@pytest.mark.full
def test_grouping_and_vocabularies_bear_on_a_change(client, host, tmp_path):
    texts = [
        sources.Text(write(tmp_path / f"{word}.txt", "".join(f"{word * n}\n" for n in range(1, 9))))
        for word in "ab"
    ]

    def loader(count, *chain, **batch):
        pipeline = Pipeline(Mix(texts[:count], [1] * count, 4 * count)).map(*chain)
        return client.loader(host(pipeline.batch(2, **batch)))

    first, second = (loader(count, group_by="length") for count in (1, 2))
    seen = next(batches := iter(first))["text"]
    with pytest.raises(StateError, match="a mix with group_by can change only between epochs"):
        second.load_state_dict(first.state_dict(), allow_data_change=True)
    seen += next(batches)["text"]
    second.load_state_dict(first.state_dict(), allow_data_change=True)
    seen += [text for batch in second for text in batch["text"]]
    assert sorted(seen) == ["a" * n for n in range(1, 9)] + ["b" * n for n in range(1, 5)]

    state = loader(1, ops.Lookup()).state_dict()
    with pytest.raises(StateError, match="another tokenizer, template or vocabulary"):
        loader(2, ops.Lookup()).load_state_dict(state, allow_data_change=True)


@pytest.mark.parametrize("sampled", [False, True])
def test_any_source_may_grow_between_epochs(client, host, members, sampled):
    small, large = (
        client.loader(
            host(Pipeline(members[name]).shuffle().batch(4)),
            sampler=range(SIZES[name]) if sampled else None,
        )
        for name in ("books", "code")
    )
    next(iter(small))
    with pytest.raises(StateError, match="only between epochs"):
        large.load_state_dict(small.state_dict(), allow_data_change=True)
    list(small)
    with pytest.raises(StateError, match="samples was 9 and is now 37"):
        large.load_state_dict(small.state_dict())
    large.load_state_dict(small.state_dict(), allow_data_change=True)
    assert large.epoch == 1
    assert sorted(each for batch in large for each in batch.ids.tolist()) == list(range(37))
    with pytest.raises(UsageError, match="whose source is a mix"):
        large.consumed()


def test_the_members_positions_are_part_of_the_address(server, host, mix, members):
    def preview(pipeline, starts):
        return server.get(f"/v1/pipelines/{host(pipeline)}/preview.json", starts=starts).json()

    pair = mix(shuffle=False, web=1, code=1)
    assert [each["id"] for each in preview(pair, "0.10_1.-1")["samples"]] == [10, 186, 11, 150]
    for pipeline, starts in [(pair, "0.10"), (pair, "0.x_1.1"), (Pipeline(members["web"]), "0.1")]:
        assert "KEY.SHIFT" in preview(pipeline, starts)["detail"]
    assert "at most 32,000" in preview(pair, "0" * 32_001)["detail"]


def test_names_are_one_for_each_source(members):
    for names in (["a"], ["a", "a"]):
        with pytest.raises(SpecError, match="names: expected 2 different names"):
            Mix([members["web"], members["code"]], [1, 1], 10, names=names)
