from benchmarks.manual import ROOT, adaptation, filled_pages, speed

for page, text in filled_pages():
    page.write_text(text, "utf-8")
speed.draw_chart(ROOT / "docs" / "speed.svg")
adaptation.draw_chart(ROOT / "docs" / "adaptation.svg")
