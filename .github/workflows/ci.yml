name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  list-stages:
    runs-on: ubuntu-24.04
    outputs:
      stages: ${{ steps.list.outputs.stages }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        working-directory: .ci/stages
        run: echo "stages=$(jq --null-input --compact-output '$ARGS.positional' --args -- *)" >>"$GITHUB_OUTPUT"

  stage:
    name: ${{ matrix.stage }}
    needs: list-stages
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        stage: ${{ fromJSON(needs.list-stages.outputs.stages) }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/micromamba/micromamba
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      # The stage runs as root, because some tests create mounts and namespaces.
      - name: Run the stage
        env:
          STAGE: ${{ matrix.stage }}
          # The RFC 8785 vectors and results.jsonl are third-party data that the repository may not redistribute, so
          # the tests that read them are skipped here. These tests check the same code on generated or included data:
          # tests/manual/test_canonical_form.py, tests/python/test_classification.py and tests/behaviour/judge.
          ALLOW_MISSING_EXTERNAL_DATA: "1"
        run: sudo --preserve-env env "PATH=$RUNNER_TEMP/micromamba:$PATH" "HOME=$HOME" .ci/run "$STAGE"
      - if: matrix.stage == 'release' && github.ref_type == 'tag'
        uses: actions/upload-artifact@v4
        with:
          name: release
          path: target/dist
          if-no-files-found: error
