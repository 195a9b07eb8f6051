"""What people do to spec files, and the hints that they get."""

import pytest

from feedline import Pipeline, SpecError
from support.data import write


@pytest.mark.parametrize(
    ("name", "content", "hint"),
    [
        ("a.yaml", "```yaml\nseed: 1\n```", "line 1 is a Markdown fence"),
        ("a.yaml", "seed: 1\nshuffle:\xa0true\ncache: true", "line 2 has a no-break"),
        ("a.yaml", "batch:\n\tsize: 1", "line 2 is indented with a tab"),
        ("a.yaml", "source: {type: text, path: a-{0..9}.txt}", "put the path in quotes"),
        ("a.yaml", "source:\n  path: *.txt", "put the path in quotes"),
        ("a.yaml", 'source:\n  path: "data\\images"', "write paths with /"),
        ("a.json", '{"seed": 1,\n}', "no comma after the last item"),
        ("a.json", '{\n"seed": 1 // mine\n}', "line 2 has a comment"),
        ("a.json", "{\u201cseed\u201d: 1}", "curly quotes"),
    ],
)
def test_a_slip_in_a_spec_file_is_named(tmp_path, name, content, hint):
    with pytest.raises(SpecError, match=hint):
        Pipeline.from_file(write(tmp_path / name, content))
