import io
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.facts.model.folders import header_of, layer
from vlaunch._facts.model.safetensors import MAX_HEADER_BYTES, Damaged, read_header

seeded = settings(max_examples=100, database=None)
HEADER, SIZE = header_of(layer(0) | layer(1, 7, "F32"))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["BF16", ""]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["dtype", "shape", "data_offsets", "a"]), inner)
    ),
    max_leaves=8,
)


def parse(data, size):
    return read_header(io.BytesIO(data).read, size)


def framed(text):
    return len(text).to_bytes(8, "little") + text


def test_only_the_header_is_read():
    file = io.BytesIO(HEADER + bytes(SIZE - len(HEADER)))
    assert [(tensor.dtype, tensor.size) for tensor in read_header(file.read, SIZE)] == [("BF16", 200), ("F32", 28)]
    assert file.tell() == len(HEADER)


def test_a_file_cut_anywhere_is_damaged():
    for size in range(SIZE):
        with pytest.raises(Damaged):
            parse(HEADER[:size], size)


def test_a_git_lfs_pointer_is_named():
    with pytest.raises(Damaged, match="git lfs pull"):
        parse(b"version https://git-lfs.github.com/spec/v1\n", 43)


def test_a_header_past_our_limit_is_left_unread_and_not_called_damaged():
    assert parse((MAX_HEADER_BYTES + 1).to_bytes(8, "little"), 1 << 40) is None


@pytest.mark.parametrize("text", [b"[" * 100_000, b"\xff\xfe", b"[]", b'{"a": 1}', b'{"a":' + b"9" * 10_000 + b"}"])
def test_hostile_headers_are_damaged(text):
    with pytest.raises(Damaged):
        parse(framed(text), 8 + len(text))


@seeded
@given(st.integers(0, len(HEADER) - 1), st.binary(min_size=1, max_size=4))
def test_corrupted_bytes_give_tensors_or_damage(position, junk):
    with suppress(Damaged):
        tensors = parse(HEADER[:position] + junk + HEADER[position + len(junk) :], SIZE)
        assert all(0 <= tensor.size <= SIZE for tensor in tensors)


@seeded
@given(values)
def test_any_json_gives_tensors_or_damage(entry):
    data = framed(json.dumps({"weight": entry}).encode())
    with suppress(Damaged):
        assert [tensor.size for tensor in parse(data, len(data))] == [0]
