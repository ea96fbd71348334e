import pytest
from hypothesis import given
from hypothesis import strategies as st

from adversharing.data.mentions import without_name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Ира", "квартира мира"),
        ("A", "I need a driver"),
        ("A", "A driver is needed"),
        ("1", "1,500 at 1:30"),
        ("1", "1:30 or 1.5"),
        ("will", "it will rain"),
        ("don", "don't"),
        ("Jos", "José knows"),
        ("林", "林檎が好き"),
        ("bob", "write to bob@example.org  today"),
    ],
)
def test_a_word_a_part_of_one_or_a_number_stays(name, text):
    assert without_name(text, name) == text


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Ира", "ира, привет", "привет"),
        ("Ира", "я думаю Ира права", "я думаю права"),
        ("A", "A: try a  driver", "try a  driver"),
        ("1", "thanks @1", "thanks"),
        ("bob", "bob try again", "try again"),
        ("will", "thanks, will!", "thanks, !"),
        ("user_7", "ask USER_7 about it", "ask about it"),
        ("林", "林さん、林檎は？", "林檎は？"),
        ("太郎", "＠太郎 こんにちは", "こんにちは"),
    ],
)
def test_a_mention_goes(name, text, expected):
    assert without_name(text, name) == expected


@given(
    st.text("abИр1_", min_size=1, max_size=4), st.lists(st.text("xyzЖ2", min_size=1), max_size=5)
)
def test_removing_a_mention_changes_nothing_else(name, words):
    rest = "  ".join(f"{word}{name}{word}" for word in words)
    assert without_name(f"{name}: {rest}", name) == without_name(f"{rest} @{name}", name) == rest
