"""The `chat` op against transformers, on real templates and conversations."""

import json
from datetime import date
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline import Pipeline, ops, sources
from feedline_service.media.chat.marking import Marker
from feedline_service.media.tokenizer import load
from support.chat import talk, write_records
from support.data import reference_data, write
from support.tiers import examples, hub_model, library

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:the chat template leaves out")]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MISTRAL = "mistralai-Mistral-Nemo-Instruct-2407"
DISTILL = "deepseek-ai-DeepSeek-R1-Distill-Llama-8B"
END = "<|im_end|>"
# What each template should have learnt around an earlier answer, and around the last.
AROUND = {
    DISTILL: ("{}<\uff5cend▁of▁sentence\uff5c>",) * 2,
    "deepseekv3": ("{}<\uff5cend▁of▁sentence\uff5c>",) * 2,
    "gemma3": ("{}<end_of_turn>",) * 2,
    "gptoss": tuple(f"<|channel|>final<|message|>{{}}<|{end}|>" for end in ("end", "return")),
    "llama3": ("{}<|eot_id|>",) * 2,
    "llama3_2": ("{}<|eot_id|>",) * 2,
    MISTRAL: ("{}" + END,) * 2,
    "qwen2_5": ("{}" + END,) * 2,
    "qwen3": ("{}" + END, "<think>\n\n</think>\n\n{}" + END),
}
MARKED = ["llama3_training", "qwen2_5_training", "qwen3_training"]
ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}


def chat_file(name):
    return reference_data(f"media/chat/{name}")


def records_in(name):
    text = chat_file(name).read_text()
    return json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its tokenizer knows every template's special tokens, as each one's own model's would."""
    tokenizer = library("transformers").AutoTokenizer.from_pretrained(hub_model(SMOL))
    names = ("start", "end", "message", "channel", "return", "call", "eot_id", "end_header_id")
    special = [*(f"<|{name}|>" for name in names), "<end_of_turn>", "[INST]", "[/INST]"]
    special += [f"<\uff5c{name}\uff5c>" for name in ("User", "Assistant", "end▁of▁sentence")]
    tokenizer.add_tokens(special, special_tokens=True)
    tokenizer.save_pretrained(folder := tmp_path_factory.mktemp("model"))
    return tokenizer, folder


def ours(model, template, file, **settings):
    op = ops.Chat(model[1], template and chat_file(f"templates/{template}.jinja"), **settings)
    pipeline = Pipeline(sources.Jsonl(file)).map(op._with(date=date.today())).on_error("skip")
    with feedline.local(pipeline.batch(1000, collate="list"), workers=0, max_skipped=1) as loader:
        (batch,) = loader
    samples = dict(zip(batch.ids.tolist(), batch.unbatch(), strict=True))
    return samples | {bad.id: bad.reason for bad in batch.skipped}


def theirs(model, template, messages, **settings):
    source = template and chat_file(f"templates/{template}.jinja").read_text()
    return model[0].apply_chat_template(messages, chat_template=source, **settings)


def learnt_texts(model, sample):
    runs = groupby(sample["labels"].tolist(), lambda label: label != -100)
    return [model[0].decode(list(ids)) for is_learnt, ids in runs if is_learnt]


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    """Real ones, and some that quote each other or begin with white space."""
    alpaca = [*records_in("alpaca_en.json")[:20], *records_in("alpaca_zh.json")[:20]]
    found = [talk(each["instruction"], each["output"]) for each in alpaca]
    for record in records_in("sharegpt_toolcall_en.json"):
        if {turn["from"] for turn in record["conversations"]} == {"human", "gpt"}:
            found.append(talk(*(turn["value"] for turn in record["conversations"])))
    found += [talk("yes", "yes", "yes", "yes"), talk("assistant", "user", "a", "assistant")]
    found += [[{"role": "system", "content": "Say yes."}, *talk("Say yes.", "yes")]]
    found += [talk("a", "\n\n b \n", "c", " d")]
    file = tmp_path_factory.mktemp("talks") / "talks.jsonl"
    return found, write_records(file, ({"messages": each} for each in found))


@pytest.mark.parametrize("template", [None, *AROUND])
def test_stock_templates_give_the_same_ids_and_learn_just_the_answers(model, talks, template):
    samples, around = ours(model, template, talks[1]), AROUND[template or "qwen2_5"]
    for number, messages in enumerate(talks[0]):
        assert samples[number]["input_ids"].tolist() == theirs(model, template, messages).input_ids
        *earlier, last = (each["content"] for each in messages if each["role"] == "assistant")
        expected = [*map(around[0].format, earlier), around[1].format(last)]
        found = learnt_texts(model, samples[number])
        if last != " d":  # Templates differ in what they trim.
            assert found == expected
        assert ["".join(each.split()) for each in found] == ["".join(e.split()) for e in expected]


@pytest.mark.parametrize("template", MARKED)
def test_marked_templates_give_the_same_masks_with_their_markers_and_without(
    model, talks, template, tmp_path
):
    source = chat_file(f"templates/{template}.jinja").read_text()
    for tag in ("generation", "endgeneration"):
        source = source.replace(f"{{%- {tag} %}}", "{#- -#}")
    unmarked = ops.Chat(model[1], write(tmp_path / "unmarked.jinja", source))
    with feedline.local(Pipeline(sources.Jsonl(talks[1])).map(unmarked), workers=0) as loader:
        inferred = [batch["labels"][0] != -100 for batch in loader]
    samples = ours(model, template, talks[1])
    for number, messages in enumerate(talks[0]):
        expected = theirs(model, template, messages, return_assistant_tokens_mask=True)
        ids, mask = np.array(expected.input_ids), np.array(expected.assistant_masks, bool)
        assert samples[number]["labels"].tolist() == np.where(mask, ids, -100).tolist()
        # Qwen's markers take in the line ends that follow a header and an end token.
        assert not (inferred[number] & ~mask).any()
        assert set(model[0].decode(ids[mask & ~inferred[number]])) <= {"\n"} - {
            "\n" if template == "llama3_training" else ""
        }


def with_tools(name):
    """Each record's messages and tools, as transformers' manual says that templates take them."""
    for record in records_in(name):
        tools = record.get("tools") or record.get("functions") or "[]"
        tools = json.loads(tools) if isinstance(tools, str) else tools
        tools = [t if "function" in t else {"type": "function", "function": t} for t in tools]
        messages = record.get("messages") or [
            {"role": "assistant", "function_call": json.loads(turn["value"])}
            if turn["from"] == "function_call"
            else {"role": ROLES[turn["from"]], "content": turn["value"]}
            for turn in record["conversations"]
        ]
        for message in messages:
            if call := message.pop("function_call", None):
                message["tool_calls"] = [{"type": "function", "function": call}]
            for function in (call["function"] for call in message.get("tool_calls") or ()):
                if isinstance(function["arguments"], str):
                    function["arguments"] = json.loads(function["arguments"])
        yield messages, tools or None


@pytest.mark.parametrize("template", ["qwen2_5", "llama3_2", "gptoss"])
@pytest.mark.parametrize(
    "name",
    [
        "openai_tool_calls.jsonl",
        "openai_legacy_function_call.jsonl",
        "openai_agent_multiturn.jsonl",
        "sharegpt_toolcall_en.json",
    ],
)
def test_tool_calls_are_learnt_and_their_results_are_not(model, template, name):
    if template == "gptoss" and "legacy" in name:
        template = "qwen2_5_training"  # It needs each tool's description, which these lack.
    samples, compared = ours(model, template, chat_file(name)), 0
    for number, (messages, tools) in enumerate(with_tools(name)):
        messages = [{key: each for key, each in m.items() if each is not None} for m in messages]
        most_calls = max(len(each.get("tool_calls", ())) for each in messages)
        if most_calls > 1 and "qwen" not in template:  # These have no way to write them.
            assert isinstance(samples[number], str)
            continue
        expected = theirs(model, template, messages, tools=tools).input_ids
        assert samples[number]["input_ids"].tolist() == expected
        answers = [each for each in messages if each["role"] == "assistant"]
        learnt, compared = learnt_texts(model, samples[number]), compared + 1
        for text, answer in zip(learnt, answers, strict=True):
            calls = [call["function"]["name"] for call in answer.get("tool_calls", ())]
            assert all(each in text for each in calls or [answer["content"].strip()])
        results = [each["content"] for each in messages if each["role"] == "tool"]
        assert not any(each in "".join(learnt) for each in results if len(each) > 60)
    assert compared


@pytest.mark.parametrize("template", ["deepseekv3", DISTILL, "qwen3"])
def test_templates_that_take_arguments_as_text_get_them_so(model, template):
    """transformers cannot render DeepSeek's calls, since it drops the null that they ask for."""
    samples = ours(model, template, chat_file(name := "openai_tool_calls.jsonl"))
    for number, record in enumerate(records_in(name)):
        (learnt,), answer = learnt_texts(model, samples[number]), record["messages"][-1]
        assert (answer.get("content") or answer["tool_calls"][0]["function"]["arguments"]) in learnt
        assert "Assistant" not in learnt
        if template == "qwen3":
            expected = theirs(model, template, record["messages"], tools=record["tools"])
            assert samples[number]["input_ids"].tolist() == expected.input_ids


@pytest.mark.parametrize("template", ["qwen3", "gptoss"])
@pytest.mark.parametrize("key", ["reasoning", "reasoning_content", "thinking"])
def test_the_last_answers_reasoning_is_learnt_under_any_name(model, template, key, tmp_path):
    messages = talk("q", "a", "q2", "b")
    messages[1][key], messages[3][key] = "First.", "Second."
    (sample,) = ours(
        model, template, write_records(tmp_path / "c.jsonl", [{"messages": messages}])
    ).values()
    assert sample["input_ids"].tolist() == theirs(model, template, messages).input_ids
    assert ["First." in each or "Second." in each for each in learnt_texts(model, sample)] == [
        False,
        True,
    ]


def test_real_pairs_weights_and_parts(model):
    for name, answer_of in [
        ("openai_preference.jsonl", lambda record: record["non_preferred_output"][0]["content"]),
        ("sharegpt_preference_en.json", lambda record: record["rejected"]["value"]),
    ]:
        samples = ours(model, None, chat_file(name))
        for number, record in enumerate(records_in(name)):
            (learnt,) = learnt_texts(model, {"labels": samples[number]["rejected_labels"]})
            assert learnt.strip() == (answer_of(record) + END).strip()
    for name in ("openai_weight.jsonl", "loss_weight_parts.jsonl"):
        samples = ours(model, None, chat_file(name))
        for number, record in enumerate(records_in(name)):
            last = record["messages"][-1]["content"]
            text = last if isinstance(last, str) else last[0]["value"]
            assert learnt_texts(model, samples[number]) == [text + END]


def test_a_model_on_the_hub_brings_its_own_template(model):
    messages = talk("Count to 3.", "1, 2, 345")
    sample = feedline.apply([ops.Chat(SMOL)], messages)
    assert sample["input_ids"].tolist() == theirs(model, None, messages).input_ids


PIECES = ["\n", " ", "  ", "the", "river", "橋", "é", "12", ".", "'s", "</s>", END]


@cache
def from_the_hub(name):
    file = library("huggingface_hub").hf_hub_download(hub_model(name), "tokenizer.json")
    reference = library("tokenizers").Tokenizer.from_file(file)
    reference.post_processor = None  # It may trim offsets.
    return (tokenizer := load(Path(file).read_text())), reference, Marker(tokenizer)


@pytest.mark.parametrize("name", [SMOL, "google-t5/t5-small", "FacebookAI/roberta-base"])
@examples(300)
@given(pieces=st.lists(st.sampled_from(PIECES), min_size=1, max_size=14), data=st.data())
def test_marks_agree_with_the_librarys_offsets(name, pieces, data):
    tokenizer, reference, marker = from_the_hub(name)
    pieces = [each.replace("橋", "z") for each in pieces] if "t5" in name else pieces  # Unknown.
    start = data.draw(st.integers(0, len(pieces) - 1))
    end = data.draw(st.integers(start + 1, len(pieces)))
    text, span = "".join(pieces), (len("".join(pieces[:start])), len("".join(pieces[:end])))
    encoding = reference.encode(text, add_special_tokens=False)
    marks = marker.marks(text, tokenizer.encode(text, False), [span])
    for mark, token, (first, last) in zip(marks, encoding.tokens, encoding.offsets, strict=True):
        # SentencePiece drops white space and adds its own, so there only letters count.
        if name == "google-t5/t5-small":
            first += len(text[first:last]) - len(text[first:last].lstrip())
            if token == "▁":
                continue
        assert mark == (first < span[1] and last > span[0]), (text, span, token)
