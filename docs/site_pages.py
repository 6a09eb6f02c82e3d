"""A MkDocs hook that adds the pages which have no file in docs/: the changelog and the API."""

from pathlib import Path

from mkdocs.structure.files import File

import eigenfit

CHANGELOG = Path(__file__).parents[1] / "CHANGELOG.md"
API_PAGES = {name: f"api/{name}.md" for name in eigenfit.__all__}


def on_config(config):
    config.nav[-1]["API"] += [{name: path} for name, path in API_PAGES.items()]


def on_files(files, config):
    changes = CHANGELOG.read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changes))
    for name, path in API_PAGES.items():
        directive = f"::: eigenfit.{name}\n    options:\n      heading_level: 1\n"
        files.append(File.generated(config, path, content=directive))


def on_page_markdown(markdown, **_):
    return markdown.replace("](../CHANGELOG.md", "](changelog.md")
