import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adversharing.portable.words import NORMALIZER, SPLITTER, split_words, wording


def test_unspaced_scripts_are_split_by_character():
    assert split_words("Wake me at 7, 明日のアラーム!") == [
        "wake",
        "me",
        "at",
        "7",
        ",",
        *"明日のアラーム!",
    ]


def test_widths_and_accents_do_not_matter():
    assert split_words("ｶﾞｲﾄﾞ ＡＢＣ１") == split_words("ガイド abc1")
    assert split_words(unicodedata.normalize("NFD", "Grüße café")) == ["grüße", "café"]


@given(st.text(st.characters(max_codepoint=127)))
def test_the_shortcut_for_ascii_changes_nothing(text):
    assert split_words(text) == [
        w for w, _ in SPLITTER.pre_tokenize_str(NORMALIZER.normalize_str(text))
    ]


@pytest.mark.parametrize("text", ["ısıt", "straße", "οδος μου", "ǆep", "ᾳ", "привет", "ｱﾗｰﾑ ａ"])
def test_case_makes_no_difference_in_any_script(text):
    assert wording(text) == wording(text.upper()) == wording(text.title())


def test_a_dotted_capital_is_its_small_letter():
    assert wording("İYİ") == wording("iyi")
