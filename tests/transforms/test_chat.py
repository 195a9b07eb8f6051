"""The `chat` op, on templates and conversations that the suite makes itself."""

import json

import numpy as np
import pyarrow.json
import pyarrow.parquet as pq
import pytest

import feedline
from feedline import DataError, Pipeline, SpecError, ops, sources
from support.chat import (
    TEMPLATE,
    by_hand,
    conversations,
    shown,
    talk,
    write_conversations,
    write_model,
    write_records,
)
from support.data import write
from support.servers import Server

NAN = float("nan")
TWO_ROUNDS = talk("the river", "ran", "a stone", "橋")
CALL = {"name": "cross", "arguments": {"by": "bridge"}}
QUOTED_CALL = CALL | {"arguments": json.dumps(CALL["arguments"])}
CALLED = '^user\nq$\n^assistant\n«[{"name": "cross", "arguments": {"by": "bridge"}}]$»\n^tool\nr$\n'
ONE_ROUND = "^user\nq$\n^assistant\n«a$»\n"
EARLIER = "^user\nq$\n^assistant\na$\n^user\nq2$\n^assistant\n"
SHAREGPT = [{"from": "human", "value": "q"}, {"from": "GPT", "value": "a"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def chat(model, tmp_path):
    def run(record, template=None, **settings):
        file = template and write(tmp_path / "chat.jinja", template)
        sample = feedline.apply([ops.Chat(model, file, **settings)], record)
        if "chosen_labels" in sample:
            return [shown(model, sample, side) for side in ("chosen_", "rejected_")]
        return shown(model, sample)

    return run


def samples_of(pipeline):
    with feedline.local(pipeline, workers=0) as loader:
        return [sample for batch in loader for sample in batch.unbatch()]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "^user\nthe river$\n^assistant\n«ran$»\n^user\na stone$\n^assistant\n«橋$»\n"),
        (
            {"train_on": "last"},
            "^user\nthe river$\n^assistant\nran$\n^user\na stone$\n^assistant\n«橋$»\n",
        ),
        (
            {"train_on": "all"},
            "«^user\nthe river$\n^assistant\nran$\n^user\na stone$\n^assistant\n橋$\n»",
        ),
        ({"max_length": 25}, "^user\nthe river$\n^assistant\n«ra»"),
    ],
)
def test_answers_and_their_end_tokens_are_learnt(chat, settings, expected):
    assert chat(TWO_ROUNDS, **settings) == expected


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"conversations": SHAREGPT, "system": "s"}, "^system\ns$\n" + ONE_ROUND),
        ({"instruction": "q", "input": "", "output": "a"}, ONE_ROUND),
        ({"instruction": "q", "input": "i", "output": 4}, "^user\nq\ni$\n^assistant\n«4$»\n"),
        (
            {"instruction": "q", "output": "a", "history": [["q", "a"]]},
            ONE_ROUND * 2,
        ),
        ({"prompt": "q", "completion": "a"}, ONE_ROUND),
        ({"instruction": "q", "input": NAN, "system": NAN, "output": "a"}, ONE_ROUND),
        ({"instruction": "q", "context": "i", "response": "a"}, ONE_ROUND.replace("q", "q\ni")),
        ({"prompt": json.dumps(talk("q")), "completion": json.dumps(talk("", "a")[1:])}, ONE_ROUND),
        ({"messages": talk("q", "a", "q2"), "completion": "b"}, EARLIER + "«b$»\n"),
        ({"prompt": talk("q", "a", "q2"), "completion": talk("", "b")[1:]}, EARLIER + "«b$»\n"),
        ({"messages": talk("q", [{"type": "text", "text": "a"}])}, ONE_ROUND),
        ({"messages": talk([{"type": "text", "value": "q"}], "a"), "tools": None}, ONE_ROUND),
        *(
            (
                {"messages": [*talk("q"), talk("", "a")[1] | {key: 0}, *talk("q2", "b")]},
                EARLIER + "«b$»\n",
            )
            for key in ("weight", "loss_weight", "train")
        ),
        *(
            ({"messages": [*talk("q"), {"role": "assistant", **call}, result]}, CALLED)
            for call, result in [
                ({"tool_calls": [{"function": QUOTED_CALL}]}, {"role": "tool", "content": "r"}),
                ({"content": None, "function_call": CALL}, {"role": "function", "content": "r"}),
                ({"function_call": CALL}, {"role": "ipython", "content": "r"}),
            ]
        ),
        (
            {
                "conversations": [
                    SHAREGPT[0],
                    {"from": "function_call", "value": json.dumps(CALL)},
                    {"from": "observation", "value": "r"},
                ],
                "tools": "[]",
            },
            CALLED,
        ),
    ],
)
def test_each_form_of_record(model, tmp_path, record, expected):
    source = sources.Jsonl(write_records(tmp_path / "c.jsonl", [record]))
    (sample,) = samples_of(Pipeline(source).map(ops.Chat(model)))
    assert (list(sample), shown(model, sample)) == (["input_ids", "labels"], expected)


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": talk("q", "a", "q2"), "chosen": "yes", "rejected": "no"},
        {"prompt": talk("q", "a"), "chosen": talk("q2", "yes"), "rejected": talk("q2", "no")},
        {
            "prompt": talk("q", "a", "q2"),
            "messages": talk("q", "x"),
            "chosen": "yes",
            "rejected": "no",
        },
        {"chosen": talk("q", "a", "q2", "yes"), "rejected": talk("q", "a", "q2", "no")},
        {
            "prompt": "q",
            "chosen": talk("q", "a", "q2", "yes"),
            "rejected": talk("q", "a", "q2", "no"),
        },
        {
            "conversations": [*SHAREGPT, {"from": "human", "value": "q2"}],
            "chosen": {"from": "gpt", "value": "yes"},
            "rejected": {"from": "gpt", "value": "no"},
        },
        {
            "input": {"messages": talk("q", "a", "q2")},
            "preferred_output": talk("", "yes")[1:],
            "non_preferred_output": talk("", "no")[1:],
        },
    ],
)
def test_a_pair_gives_both_sides_and_learns_no_prompt(model, tmp_path, record):
    source = sources.Jsonl(write(tmp_path / "c.json", json.dumps([record], indent=2)))
    (sample,) = samples_of(Pipeline(source).map(ops.Chat(model)))
    assert shown(model, sample, "chosen_") == EARLIER + "«yes$»\n"
    assert shown(model, sample, "rejected_") == EARLIER + "«no$»\n"


def test_any_source_gives_the_same_and_may_keep_other_fields(model, tmp_path):
    call = {"role": "assistant", "tool_calls": [{"function": CALL}]}
    records = [
        {"id": 0, "messages": talk("q", "a")},
        {"id": 1, "messages": [*talk("q"), call, {"role": "tool", "content": "r"}]},
    ]
    lines = write_records(tmp_path / "c.jsonl", records)
    pq.write_table(pyarrow.json.read_json(lines), parquet := tmp_path / "c.parquet")
    for source in (
        sources.Parquet(parquet, fields=["id", "messages"]),
        sources.Filter(sources.Concat([sources.Parquet(parquet)]), {"id": {"below": 9}}),
        sources.Jsonl(lines, fields={"id": {}, "messages": {"kind": "list"}}),
        sources.Dataset(records),
    ):
        samples = samples_of(Pipeline(source).map(ops.Chat(model)))
        assert [(each["id"], shown(model, each)) for each in samples] == [
            (0, ONE_ROUND),
            (1, CALLED),
        ]
    table = sources.Csv(write(tmp_path / "c.csv", "prompt;completion\nq;a\n"))
    assert shown(model, *samples_of(Pipeline(table).map(ops.Chat(model)))) == ONE_ROUND
    with pytest.raises(SpecError, match=r"taken the conversation apart.*kind: list"):
        samples_of(Pipeline(sources.Jsonl(lines)).map(ops.Constant("n", 1), ops.Chat(model)))


def test_a_table_loses_no_sparse_column_and_keeps_numbers_as_typed(model, tmp_path):
    table = write(tmp_path / "c.csv", "Instruction,Input,Output\nq,,2\nq,,3\nq,12,0.50\n")
    samples = samples_of(Pipeline(sources.Csv(table)).map(ops.Chat(model)))
    assert shown(model, samples[0]) == "^user\nq$\n^assistant\n«2$»\n"
    assert shown(model, samples[2]) == "^user\nq\n12$\n^assistant\n«0.50$»\n"


def test_one_side_of_pairs_can_be_learnt(model, tmp_path):
    records = [{"prompt": "q", "chosen": side, "rejected": "b"} for side in ("a", talk("q", "a"))]
    pipeline = Pipeline(sources.Jsonl(write_records(tmp_path / "c.jsonl", records)))
    samples = samples_of(pipeline.map(ops.Chat(model, field="chosen")))
    assert [shown(model, each) for each in samples] == [ONE_ROUND] * 2


def test_labels_are_padded_with_minus_100_whatever_the_pad_value(client, host, model, tmp_path):
    source = sources.Jsonl(write_conversations(tmp_path / "c.jsonl", talks := conversations(9)))
    pipeline = Pipeline(source).map(ops.Chat(model, mask_field="attention_mask")).cache()
    (batch,) = client.loader(host(pipeline.batch(9, collate="pad", pad_value=7)))
    assert (batch["input_ids"].dtype, batch["labels"].dtype) == (np.int32, np.int64)
    for row, (ids, labels) in enumerate(by_hand(model, each) for each in talks):
        missing = batch["labels"].shape[1] - len(ids)
        assert batch["input_ids"][row].tolist() == ids + [7] * missing
        assert batch["labels"][row].tolist() == labels + [-100] * missing
        assert batch["attention_mask"][row].tolist() == [1] * len(ids) + [0] * missing
    padded = feedline.apply([ops.Chat(model), ops.PadEnd(999, field="labels")], talks[0])
    assert padded["labels"][-1] == -100


LOOP = "{% for m in messages %}"
PROMPT = "{% if add_generation_prompt %}A:{% endif %}"
SAID = "{{ m.role[0] | upper }}:"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (  # Only the last answer thinks, and it ends otherwise.
            LOOP + SAID + "{{ '<t>' if loop.last and m.role != 'user' }}{{ m.content }}"
            "{{ '!' if loop.last and m.role != 'user' else eos_token }} {% endfor %}" + PROMPT,
            "U:the river$ A:«ran$» U:a stone$ A:«<t>橋!» ",
        ),
        (  # The prompt says more than any answer's header.
            LOOP
            + SAID
            + "{{ m.content }}{{ eos_token }}{% endfor %}"
            + PROMPT.replace("A:", "A:<t>"),
            "U:the river$A:«ran$»U:a stone$A:«橋$»",
        ),
        (  # The header comes with the question, and a token spans its end.
            "{{ bos_token }}" + LOOP + "{{ '[' + m.content + '] ' if m.role == 'user' else "
            "m.content + eos_token }}{% endfor %}",
            "^[the river]« ran$»[a stone] «橋$»",
        ),
        (  # Its own markers hold, even where they take in a header.
            LOOP + "{% if m.role == 'user' %}{{ m.content }}{% continue %}{% endif %}"
            "{% generation %}:{{ m.content }}.{% endgeneration %}{% endfor %}",
            "the river«:ran.»a stone«:橋.»",
        ),
    ],
)
def test_templates_of_other_habits(chat, template, expected):
    assert chat(TWO_ROUNDS, template) == expected
    assert chat(TWO_ROUNDS, template, train_on="last") == expected.replace("«", "", 1).replace(
        "»", "", 1
    )


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (LOOP + SAID + "{{ m.content }}${% endfor %}", "not what it prompts"),
        (LOOP + SAID + "{{ m.content }}\n{% endfor %}" + PROMPT, "no end token"),
        ("{{ messages | map(attribute='content') | join('$') }}", "one round of a loop"),
        (
            LOOP + "{{ m.content }}${{ 'A:' if m.role == 'user' else 'U:' }}{% endfor %}",
            "user's header",
        ),
        (
            LOOP + SAID + "{{ m.content }}{{ loop.previtem.content if not loop.first }}$"
            "{% endfor %}" + PROMPT,
            "other messages",
        ),
    ],
)
def test_a_template_whose_answers_cannot_be_told_is_refused(chat, template, cause):
    with pytest.raises(SpecError, match=f"{cause}.*generation"):
        chat(TWO_ROUNDS, template)
    assert chat(TWO_ROUNDS, template, train_on="all").startswith("«")


@pytest.mark.parametrize(
    ("messages", "settings", "complaint"),
    [
        (talk("q"), {}, "nothing to learn$"),
        (TWO_ROUNDS, {"max_length": 9}, "nothing to learn in its first 9 tokens"),
        ([{"role": "narrator", "content": "q"}], {}, "the role 'narrator'"),
        ([*talk("q"), {"role": "assistant"}], {}, "content is None"),
        (talk([{"type": "image_url"}], "a"), {}, "a part that is not text"),
        ([*talk("q"), talk("", "a")[1] | {"weight": 0.5}], {}, "the weight 0.5"),
        ([*talk("q"), {"role": "assistant", "function_call": {"a": 1}}], {}, "names no function"),
        ({"messages": "hello"}, {}, "not valid JSON"),
        ({"prompt": "q"}, {}, "it has prompt, and a conversation has messages"),
        ({"chosen": "a", "rejected": "b"}, {}, "no prompt"),
        ({"messages": talk("q", "a"), "chosen": "a", "rejected": "b"}, {}, "no prompt"),
        (
            {"prompt": "q", "chosen": "a1", "rejected": "a2"},
            {"max_length": 21},
            "sides are the same",
        ),
        ({"messages": {"prompt": "q", "completion": "a", "label": False}}, {}, "a bad one"),
        ({"messages": {"instruction": "q", "output": NAN}}, {}, "it has instruction, and"),
        ({"talk": {"messages": talk("q", "a")}}, {"field": "talk"}, "no key 'talk'"),
        (
            [*talk("q"), {"role": "assistant", "content": "I cross", "function_call": CALL}],
            {"template": TEMPLATE.replace("[{{ call.function | tojson }}]", "")},
            "leaves out its call of 'cross'",
        ),
        (
            talk("q", "a"),
            {"template": "{{ raise_exception('too short') if messages | length < 3 }}" + TEMPLATE},
            "the template fails on it: too short",
        ),
    ],
)
def test_bad_samples_say_why(chat, messages, settings, complaint):
    with pytest.raises(DataError, match=complaint):
        chat(messages, **settings)


def test_lost_system_text_and_tools_are_pointed_out(chat):
    template = TEMPLATE.replace("in messages", "in messages if message.role != 'system'")
    record = {"messages": talk("q", "a"), "system": "be brief", "functions": [{"name": "cross"}]}
    with pytest.warns(UserWarning, match="leaves out or rewrites the") as warned:
        assert chat(record, template) == ONE_ROUND
    assert len(warned) == 2


def test_the_clock_is_fixed_and_variables_reach_the_template(chat):
    template = "{{ strftime_now('%d %b %Y') }}{{ mood }}" + TEMPLATE
    assert chat(talk("q", "a"), template) == "01 Jan 2025" + ONE_ROUND
    given = {"date": "2024-07-26", "variables": {"mood": "!"}}
    assert chat(talk("q", "a"), template, **given) == "26 Jul 2024!" + ONE_ROUND


def test_where_the_template_and_special_tokens_come_from(tmp_path):
    def run(tokenizer, record=None, **settings):
        sample = feedline.apply([ops.Chat(tokenizer, **settings)], record or talk("q", "a"))
        return shown(model, sample).removesuffix(ONE_ROUND)

    named = [{"name": "default", "template": TEMPLATE}]
    named += [{"name": "tool_use", "template": "{{ tools[0].function.name }}" + TEMPLATE}]
    model = write_model(tmp_path, named, bos_token=None)
    assert run(model) == ""
    assert run(model, {"messages": talk("q", "a"), "tools": '[{"name": "cross"}]'}) == "cross"
    source = "{{ bos_token }}{{ eos_token }}" + TEMPLATE
    write(model / "chat_template.jinja", "\ufeff" + source.replace("\n", "\r\n"))
    assert run(model / "tokenizer.json") == "$"
    (model / "tokenizer_config.json").unlink()
    with pytest.raises(SpecError, match=r"writes the bos_token, which no tokenizer_config\.json"):
        run(model)
    assert run(model, variables={"bos_token": "B", "eos_token": "E"}) == "BE"
    (model / "chat_template.jinja").unlink()
    with pytest.raises(SpecError, match="has no chat template"):
        run(model)
    with pytest.raises(SpecError, match="template: this names a file"):
        ops.Chat(model, TEMPLATE)


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("{{ messages.append(1) }}", "the sandbox forbids"),
        ("{{ ''.__class__.__mro__ }}", "the sandbox forbids"),
        ("{{ messages | random }}", "No filter named 'random'"),
        ("\n{% for %}", "not Jinja, at line 2"),
    ],
)
def test_a_template_runs_in_the_sandbox(chat, template, complaint):
    with pytest.raises(SpecError, match=complaint):
        chat(TWO_ROUNDS, template, train_on="all")


@pytest.mark.full
def test_a_template_is_held_to_the_data_roots_and_the_deadline(tmp_path):
    data = tmp_path / "data"
    source = sources.Jsonl(write_conversations(data / "c.jsonl", conversations(3)))
    model, outside = write_model(data / "model"), write(tmp_path / "chat.jinja", TEMPLATE)
    endless = write(data / "endless.jinja", "{% for _ in range(99999) %}" * 3 + "{% endfor %}" * 3)
    with Server("--sample-timeout=1", roots=[data], workers=1) as server:
        with pytest.raises(SpecError, match="outside the data roots"):
            server.client.put("chat", Pipeline(source).map(ops.Chat(model, outside)))
        with pytest.raises(DataError, match="tried the chat template 3 times"):
            server.client.put("chat", Pipeline(source).map(ops.Chat(model, endless)))
        assert server.client.put("chat", Pipeline(source).map(ops.Chat(model)))["samples"] == 3
