# Copy this to .github/workflows/. The job fails unless training repeats itself bit for bit.
name: reproducibility
on: [push, pull_request]

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y libhdf5-dev libfmt-dev nlohmann-json3-dev libcli11-dev libxxhash-dev
      # Set the repository variable REPRO_AUDIT to a wheel, or to git+URL@COMMIT of repro-audit.
      - run: pip install -r requirements.txt "${{ vars.REPRO_AUDIT }}"
      # Hosted runners have several kinds of processor, so this compares two runs and not a baseline.
      - run: repro check --steps 20 --format markdown -o "$GITHUB_STEP_SUMMARY" -- python train.py
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: repro-logs
          path: repro-logs/**/*.h5
