"""`feedline check`, and the chains that a put refuses."""

import json

import numpy as np
import pytest
import yaml

from feedline import Pipeline, SpecError, ops, sources
from support.chat import by_hand, talk, write_conversations, write_model
from support.data import PROJECT, encode, training, write, write_numbered
from support.servers import feedline
from support.tokens import reference, write_tokenizer


def check(folder, pipeline, *flags, **env):
    document = pipeline.to_dict() if isinstance(pipeline, Pipeline) else pipeline
    write(folder / "spec.yaml", yaml.safe_dump(document))
    result = feedline("check", "spec.yaml", "--workers=1", *flags, cwd=folder, **env)
    assert "Traceback" not in result.stderr
    return result


def test_what_is_left_out_is_counted_with_examples(tmp_path):
    write(tmp_path / "notes.csv", "text,stars\nrain,2\n# in May\n\n# in June\nsun,5\n")
    result = check(tmp_path, {"source": {"type": "csv", "path": "notes.csv"}})
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[lines.index("LEFT OUT WHAT SUCH AS") + 1 :] == [
        "2 rows that are remarks notes.csv, line 3, notes.csv, line 5",
        "1 rows that are blank notes.csv, line 4",
        "",
        "No sample fails, out of 2.",
    ]


def test_each_field_is_shown_after_each_op(photos, tmp_path):
    document = training(photos).to_dict() | {"shuffle": False}
    document["transforms"].insert(2, {"op": "darken"})
    result = check(tmp_path, document, f"--plugin={PROJECT}/tests/support/plugin.py")
    assert result.returncode == 0
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[1:6] == [
        "image_folder image bytes",
        "label int64",
        "decode image uint8[?, ?, 3] hwc uint8[48, 56, 3] hwc",
        "random_resized_crop image uint8[32, 32, 3] hwc",
        "darken image unknown hwc uint8[32, 32, 3] hwc",
    ]
    assert "float32[3, 32, 32] chw" in lines[-4]
    assert "16 of 37" in lines[-1]
    assert [file.name for file in tmp_path.iterdir()] == ["spec.yaml"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("chain", "says"),
    [
        ([ops.Resize(8), ops.Decode()], "spec.yaml: transforms[0]: resize: 'image' is still bytes"),
        ([ops.Decode(), ops.Resize(80)], "cannot stack the field 'image'"),
    ],
)
def test_a_chain_that_cannot_work_is_caught(photos, tmp_path, chain, says):
    result = check(tmp_path, Pipeline(sources.ImageFolder(photos)).map(chain).batch(4), "--all")
    assert (result.returncode, result.stdout) == (1, "")
    assert says in result.stderr


@pytest.mark.full
def test_all_finds_every_sample_that_would_end_a_run(tmp_path):
    pipeline = write_numbered(tmp_path / "data", 70, bad=[31, 32]).batch(4)
    write(tmp_path / "data/040.png", encode(np.zeros((3, 2, 3), np.uint8), "PNG"))
    write(tmp_path / "data/069\x1b[2J.png", b"not a picture")
    assert check(tmp_path, pipeline).returncode == 0

    result = check(tmp_path, pipeline, "--all", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["checked"]) == (1, 71)
    assert [bad["id"] for bad in report["bad"]] == [31, 32, 40, 69]
    assert (
        "[3, 2, 3], which cannot be stacked with the usual [2, 2, 3]" in report["bad"][2]["reason"]
    )
    assert "71/71" in result.stderr
    assert "4 of 71 samples would fail" in result.stderr

    table = check(tmp_path, pipeline.batch(4, collate="pad", pad_to={"image": [2, 2, 3]}), "--all")
    assert "cannot be padded to [2, 2, 3]" in table.stdout
    assert "069\\x1b[2J.png" in table.stdout


@pytest.mark.full
def test_all_lists_a_sample_of_another_dtype(tmp_path):
    plugin = "import feedline\n@feedline.op\ndef widen(image):\n"
    write(tmp_path / "mine.py", plugin + "    return image / 2 if image.max() == 17 else image\n")
    document = write_numbered(tmp_path / "data", 18).batch(2).to_dict()
    document["transforms"].append({"op": "widen"})
    table = check(tmp_path, document, "--all", "--plugin=mine.py").stdout
    assert "017.png the batch 'image' is float64 with 3 axes, not uint8" in " ".join(table.split())


@pytest.mark.full
def test_all_lists_a_sample_that_crashes_its_worker(tmp_path):
    document = write_numbered(tmp_path / "data", 18).to_dict()
    document["transforms"].append({"op": "misbehave", "sample": 17, "how": "crash"})
    plugin = f"--plugin={PROJECT}/tests/support/faulty_ops.py"
    [bad] = json.loads(check(tmp_path, document, "--all", "--json", plugin).stdout)["bad"]
    assert (bad["id"], "Segmentation fault" in bad["reason"]) == (17, True)


def test_a_put_refuses_a_ragged_stack_and_keeps_nothing(client, photos):
    ragged = Pipeline(sources.ImageFolder(photos)).map(ops.Decode()).batch(2)
    with pytest.raises(SpecError, match=r"\[48, 56, 3\] in .*000.jpg but \[55, 61, 3\] in .*001"):
        client.put("ragged", ragged)
    assert client.put("ragged", ragged.batch(2, collate="pad"))["status"] == "ready"


def test_open_shapes_that_do_stack_are_put(client, host, photos, tmp_path):
    equal = write_numbered(tmp_path, 5, bad=[0]).on_error("skip").batch(4)
    assert next(iter(client.loader(host(equal))))["image"].shape == (3, 2, 2, 3)
    singly = Pipeline(sources.ImageFolder(photos)).map(ops.Decode())
    assert next(iter(client.loader(host(singly))))["image"].shape == (1, 48, 56, 3)


@pytest.mark.full
def test_a_name_in_an_error_cannot_steer_the_terminal(tmp_path):
    for side in (8, 9):
        write(tmp_path / f"a/{side}\x1b[2J.png", encode(np.zeros((side, side, 3), np.uint8), "PNG"))
    result = check(tmp_path, Pipeline(sources.ImageFolder(tmp_path)).map(ops.Decode()).batch(2))
    assert r"8\x1b[2J.png" in result.stderr


def test_what_is_learnt_is_marked_and_each_members_passes_are_told(tmp_path):
    chat = ops.Chat(model := write_model(tmp_path / "model"))
    members = [
        sources.Packed(
            sources.Jsonl(
                write_conversations(tmp_path / f"{count}.jsonl", [talk("q\x1b", "a")] * count)
            ),
            length=30,
            transforms=chat,
            documents="whole",
        )
        for count in (40, 2)
    ]
    result = check(tmp_path, Pipeline(sources.Mix(members, [3, 1], 20, names=["large", "small"])))
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    start = lines.index("input_ids of packed row 0 (sources[0]), with what is learnt in [[ ]]:")
    each = len(by_hand(model, talk("q\x1b", "a"))[0])
    assert lines[start + 1 : start + 10] == [
        "<|startoftext|>user",
        "q\\x1b<|endoftext|>",
        "<|startoftext|>assistant",
        "[[a<|endoftext|>]]",
        "",
        "",
        "MEMBER SAMPLES TOKENS AN EPOCH TAKES PASSES",
        f"large 40 {40 * each} 15 0.38",
        f"small 2 {2 * each} 5 2.50",
    ]


@pytest.mark.full
def test_token_files_are_shown_as_text_by_their_tokenizer(tmp_path):
    file = write_tokenizer(tmp_path / "tokenizer.json")
    np.save(tmp_path / "ids.npy", np.array(reference(file).encode("a stone bridge").ids, np.uint16))
    result = check(tmp_path, Pipeline(sources.Tokens("ids.npy", 3, tokenizer=file)))
    assert ":\n  a stone bridge\n" in result.stdout
