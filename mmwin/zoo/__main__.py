"""Rewrite the tables in the families' READMEs after a change to a metafile."""

from mmwin.zoo.tables import render_readmes

for path, text in render_readmes().items():
    path.write_text(text, "utf-8")
    print(f"Wrote {path}")
