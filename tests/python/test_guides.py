"""Runs the `sh` blocks of each guide, in a copy of examples/python. test_ray.py runs those that start Ray."""

import re
import shutil

import pytest
import torch
from support import EXAMPLES, SOURCE, commands_of, follow_on_loopback, run


def rounds_alike(guide):
    """Asks torch itself, so that a false `identical` cannot pass for a processor on which the guide shows nothing."""
    shutil.copytree(EXAMPLES, "plain")
    weights = []
    for options in ([], ["--spawn" if guide == "spawned" else "--no-onednn"]):
        run("python", "plain/train.py", "--out", "plain", *options)
        weights.append(torch.load("plain/step8.pt")["model"])
    return all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])


@pytest.mark.parametrize("guide", ["spawned", "resumed", "devices", "equivalent", "ci"])
def test_the_commands_of_a_guide_do_what_it_says(guide, tmp_path):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    for line, status in commands_of(guide):
        done = run("sh", "-c", line, status=None, XDG_CACHE_HOME=str(tmp_path))
        if (status, done.returncode) == (1, 0) and guide in ("spawned", "devices") and rounds_alike(guide):
            pytest.skip("these kernels round alike on this processor")
        assert done.returncode == status, line + done.stdout + done.stderr


@pytest.mark.parametrize("section", ["torchrun, DDP and FSDP2", "A job that is requeued"])
def test_the_commands_for_ranks_and_restarts_do_what_their_guide_says(section):
    follow_on_loopback("distributed", section)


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
