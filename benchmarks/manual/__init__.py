"""Fills the tables in the README and the manual from `benchmarks/results`, and draws the charts."""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.manual import accuracy, adaptation, settings, speed

ROOT = Path(__file__).parents[2]
TABLES = accuracy.TABLES | adaptation.TABLES | settings.TABLES | speed.TABLES


def filled_pages() -> Iterator[tuple[Path, str]]:
    """Each page as it should be. Tables lie between `<!-- table: NAME -->` and `<!-- end -->`."""

    def fill(match: re.Match[str]) -> str:
        header, *rows = TABLES[match[1]]()
        lines = (
            "| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *rows)
        )
        return "\n".join([f"<!-- table: {match[1]} -->\n", *lines, "\n<!-- end -->"])

    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        text = page.read_text("utf-8")
        yield page, re.sub(r"<!-- table: (\S+) -->.*?<!-- end -->", fill, text, flags=re.DOTALL)
