import re

import click
import pytest

from jobgpu.model.metrics import METRICS
from tests import reference
from tests.reference import DOCS

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def test_every_command_and_option_has_help():
    for context in reference.contexts():
        options = [each for each in context.command.params if isinstance(each, click.Option)]
        assert context.command.help, context.command_path
        assert [option.name for option in options if not option.help] == [], context.command_path


def test_every_setting_is_described():
    for header, struct, fields in reference.tables():
        assert {field.name for field in fields} <= reference.descriptions(struct).keys(), header


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_current(name):
    assert (DOCS / name).read_text() == reference.PAGES[name](), "run `make docs`"


def test_every_metric_is_explained():
    text = (DOCS / "metrics.md").read_text()
    assert [name for name in METRICS if f"`{name}`" not in text] == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
