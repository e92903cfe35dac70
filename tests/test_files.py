"""Reading the files that users write."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from vlaunch._files import read_toml, read_with_encoding
from vlaunch._types.errors import UserError

CHARACTERS = st.characters(exclude_characters="\0\r\ufeff\ufffe", exclude_categories=["Cs"])


def test_unicode_is_read_exactly_whatever_it_says(tmp_path):
    @settings(max_examples=60)
    @given(st.sampled_from("#[a\n"), st.text(CHARACTERS, max_size=20))
    @example("#", " coding: cp1252 █")
    @example("é", "=1")
    def reads(first, rest):
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
            (tmp_path / "file").write_bytes(f"{first} {rest}".encode(encoding))
            assert read_with_encoding(tmp_path / "file", "file")[0] == f"{first} {rest}"

    reads()


def test_other_bytes_are_windows_1252_and_a_comment_in_any_code_page_does_no_harm(tmp_path):
    for data, value in (('a = "café €"'.encode("cp1252"), "café €"), ('# あ、\na = "b"'.encode("shift-jis"), "b")):
        (tmp_path / "file").write_bytes(data)
        assert read_toml(tmp_path / "file", "file") == {"a": value}


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "[[{}]]", "a = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", ' "a.\\"" ', "''"])
def test_a_dotted_key_has_a_limit(tmp_path, form, part):
    (tmp_path / "file").write_text(form.format(".".join([part] * 32)))
    assert read_toml(tmp_path / "file", "file")
    (tmp_path / "file").write_text(form.format(".".join([part] * 33)))
    with pytest.raises(UserError, match="limit of 32 parts"):
        read_toml(tmp_path / "file", "file")


def test_so_have_all_dotted_keys_together(tmp_path):
    (tmp_path / "file").write_text("".join(f"k{number}{'.a' * 25} = 1\n" for number in range(2001)))
    with pytest.raises(UserError, match="limit of 50000 dots"):
        read_toml(tmp_path / "file", "file")
