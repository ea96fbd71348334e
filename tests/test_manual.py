"""The manual's code runs, and its tables are the ones that the results give."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from adversharing import demo_data
from adversharing.__main__ import main
from adversharing.data.utterances import read_labelled
from adversharing.training.settings import TrainingSettings
from benchmarks.manual import filled_pages
from tests.trainers import tiny

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_code(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TrainingSettings, "epochs_for", lambda *_: 1)
    rows = [
        "{},{},{},{}".format('"' + row.text + '"', *row[1:4])
        for row in read_labelled(demo_data.UTTERANCES, tiny.LAYOUT)
    ]
    Path("utterances.csv").write_text("\n".join(["text,language,task,label", *rows]), "utf-8")
    tiny.json_lines(Path("chats.jsonl"), demo_data.chats("train", 10))
    names = {}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            monkeypatch.setattr(sys, "argv", shlex.split(line))
            with pytest.raises(SystemExit) as ended:
                main()
            assert ended.value.code == 0, line


def test_the_tables_are_up_to_date():
    assert [page.name for page, text in filled_pages() if text != page.read_text("utf-8")] == []
