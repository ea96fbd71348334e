from benchmarks.manual import ROOT, filled_pages
from benchmarks.manual.speed import draw_chart

for page, text in filled_pages():
    page.write_text(text, "utf-8")
draw_chart(ROOT / "docs" / "speed.svg")
