import pytest

from adversharing.chat.vocabulary import Words
from adversharing.data.vectors import read_vectors
from adversharing.errors import InputError


def read(folder, content, language="en=", spare=0, needed=("cat", "dog")):
    (folder / "a.vec").write_bytes(content.encode())
    found = read_vectors([f"{language}{folder / 'a.vec'}"], {"en": needed}, spare=spare)
    return {word: vector.tolist() for word, vector in found["en"].items()}


@pytest.mark.parametrize(
    ("content", "language"),
    [
        ("3 2\nthe 0 0\ncat 1 2\ndog 3 4\n", "en="),
        ("\ufeff3 2\r\nthe 0 0 \r\nCat 1 2 \r\n\r\ndog\t3  4", "en="),
        ("the 0 0\nnew york 5 5\ncat 1 2\ndog 3 4\n", "en="),
        ("de:cat 9 9\nen:cat 1 2\nen:dog 3 4\n", ""),
    ],
)
def test_only_the_needed_words_are_kept(tmp_path, content, language):
    assert read(tmp_path, content, language) == {"cat": [1, 2], "dog": [3, 4]}


def test_the_commonest_words_are_kept_for_later(tmp_path):
    assert list(read(tmp_path, "the 0 0\nof 0 0\ncat 1 2\n", spare=1)) == ["the", "cat"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("3 2\ncat 1 2\ndog 3 4\n", "2 of 3 words"),
        ("cat 1 2\ndog 3", "row 2: 1 values"),
        ("cat 1 2\ndog 3 nan\n", "row 2: .*finite"),
        ("", "cut short"),
        ("mouse 1 2\n", "no vector for the language 'en'"),
    ],
)
def test_bad_files(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"a\.vec.*{cause}"):
        read(tmp_path, content)


def test_a_word_that_is_cut_off_and_a_path_with_an_equals_sign(tmp_path):
    (path := tmp_path / "dim=2" / "a.vec").parent.mkdir()
    path.write_bytes("ja:猫 1 2\n".encode() + "ja:犬".encode()[:-1] + b" 3 4\n")
    words, table = Words.read([str(path)], ["猫"], ["ja"], spare=5)
    assert (words.words, table[1].tolist()) == ({"ja": ["猫"]}, [1, 2])
    path.write_bytes("ja:猫 1 2\nja:犬 3 4\n".encode("cp932"))
    with pytest.raises(InputError, match="2 words are not UTF-8"):
        Words.read([str(path)], ["猫"], ["ja"], spare=5)
