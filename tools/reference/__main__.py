"""Writes the API reference in docs/api from the docstrings. Run it as `make docs`."""

from reference.pages import FOLDER, reference

pages = reference()
FOLDER.mkdir(exist_ok=True)
for path in set(FOLDER.glob("*.md")) - set(pages):
    path.unlink()
for path, text in pages.items():
    path.write_text(text, "utf-8")
