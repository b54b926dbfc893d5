"""Copies the licences of the code that a wheel carries into it: add_licenses.py TOOLCHAIN DIST_INFO."""

import importlib.metadata
import json
import shutil
import sys
from pathlib import Path

CARRIED = ("hdf5", "libaec", "fmt", "cli11", "nlohmann_json", "xxhash")

toolchain, licenses = Path(sys.argv[1]), Path(sys.argv[2], "licenses")
installed = {it["name"]: it for it in (json.loads(file.read_text()) for file in toolchain.glob("conda-meta/*.json"))}
for name in CARRIED:
    shutil.copytree(Path(installed[name]["extracted_package_dir"], "info/licenses"), licenses / name)
shutil.copytree(toolchain / "share/licenses/libstdc++", licenses / "libstdc++")
(licenses / "nanobind").mkdir()
(own,) = (file for file in importlib.metadata.files("nanobind") or () if file.match("*.dist-info/licenses/LICENSE"))
shutil.copy(str(own.locate()), licenses / "nanobind")
