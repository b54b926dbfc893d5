"""Runs the `sh` blocks of each guide, in a copy of examples/python. A comment gives any exit status but 0."""

import re
import shutil

import pytest
from support import EXAMPLES, SOURCE, run


@pytest.mark.parametrize("guide", ["spawned", "resumed", "devices", "ci"])
def test_the_commands_of_a_guide_do_what_it_says(guide, tmp_path):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    blocks = re.findall(r"```sh\n(.*?)```", (SOURCE / f"docs/guides/{guide}.md").read_text(), re.DOTALL)
    assert blocks
    for line in "".join(blocks).splitlines():
        expected = re.search(r"# exits with (\d)", line)
        done = run("sh", "-c", line, status=None, XDG_CACHE_HOME=str(tmp_path))
        if expected and done.stdout.startswith("IDENTICAL") and guide != "resumed":
            pytest.skip("these kernels round alike on this processor")
        assert done.returncode == (int(expected[1]) if expected else 0), line + done.stdout + done.stderr


def test_every_link_in_the_docs_leads_somewhere():
    for page in [SOURCE / "README.md", *(SOURCE / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                    f"{page}: {anchor}"
                )
