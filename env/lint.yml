# The linters live apart: beside torch, clang-tools solves to a very old version.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1.0
  - clang-22=22.1.0 # the compiler's own headers, which clang-tidy needs
  - ruff=0.16
  - mypy=2.3
  - shellcheck=0.11
  - pip
  - pip:
      - import-linter==2.18 # not on conda-forge
