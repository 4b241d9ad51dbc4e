import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.figures = set(), [], {}
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        attributes = dict(attrs)
        assert "href" not in attributes
        if "src" in attributes:
            svg = base64.b64decode(attributes["src"].removeprefix("data:image/svg+xml;base64,"))
            self.figures[attributes["alt"]] = " ".join(ElementTree.fromstring(svg).itertext())

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    ("flags", "captions"),
    [
        ("--n-iter 2", ["Predicted", "Row by row", "Residuals", "Convergence", "saturation"]),
        ("--model auto-elm", ["Predicted"]),
        ("--model kernel-elm --task classify --target site", ["Confusion"]),
        ("--model fcr", ["Fitted models", "Memberships", "Outliers"]),
        ("--model elm --task classify --target site --test-size 0", ["Confusion"]),
    ],
)
def test_fit_report_shows_figures_and_escapes_names(flags, captions, cli, frame):
    names = {"flow": "<script>alert(1)</script>", "load": "温度", "count": r"=1+1 $\x$"}
    frame.rename(columns=names).to_csv("t.csv", index=False)
    assert cli("fit", "t.csv", "--report", "r.html", *flags.split()).err == ""
    page = Page("r.html")
    assert all(any(caption in title for title in page.figures) for caption in captions)
    assert not page.tags & {"script", "link", "iframe"}
    (importance,) = (text for caption, text in page.figures.items() if "importance" in caption)
    for name in names.values():
        assert name in " ".join(page.texts)
        assert name[:20] in importance


def test_comparison_report_shows_figures_and_escapes_names(cli, frame):
    target = r"=<script>$\x$ 5%_&"
    frame.rename(columns={"output": target}).to_csv("t.csv", index=False)
    flags = "--model linear --model pso-elm --splits 2 --n-iter 2 --report r.html"
    assert cli("compare", "t.csv", *flags.split()).err == ""
    page = Page("r.html")
    assert not page.tags & {"script", "link", "iframe"}
    assert "PSO-ELM + gradient polish" in page.figures["Box plot of test RMSE"]
    assert sum(caption.startswith("Convergence") for caption in page.figures) == 2
    text = " ".join(page.texts)
    assert f"Comparison: {target}" in text
    assert f'"\'{target}",' in text  # CSV
    assert r"=\textless{}script\textgreater{}\$\textbackslash{}x\$ 5\%\_\&" in text
