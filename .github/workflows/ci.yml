# actionlint accepts this file. It has never run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    # Naming the shell turns on pipefail.
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        node: [20, 24]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: ${{ matrix.node }}
          cache: npm
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/longshore
          key: programs-${{ runner.os }}-${{ hashFiles('.ci/run', 'infra/sandbox/programs.ts', 'test/support/pulumi-programs.ts') }}
      - run: .ci/run
      - run: npm run check:package

  images:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          docker build --file infra/deploy/Dockerfile --tag longshore .
          docker build --file infra/deploy/Dockerfile --target tools --tag longshore:tools .
      - name: Run each program, confined as the chart confines it
        run: |
          confined=(docker run --rm --read-only --tmpfs /tmp --env HOME=/tmp --cap-drop ALL --network none)
          "${confined[@]}" longshore manifests crds >/dev/null
          "${confined[@]}" longshore:tools --version
          "${confined[@]}" --entrypoint sh longshore:tools -exc '
            trivy --version; pulumi version; git --version; ssh -V
            command -v pulumi-language-nodejs; command -v pulumi-language-yaml
            node --require @pulumi/pulumi/automation/index.js --eval 0'

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      LONGSHORE_FUNCTIONS: rbac,./controller.ts
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker compose up --build --wait --wait-timeout 300 --scale worker=3
      - name: Converge a bundled function and a mounted one
        run: |
          export KUBECONFIG=$RUNNER_TEMP/kubeconfig
          docker compose cp control-plane:/state/kubeconfig "$KUBECONFIG"
          kubectl apply -f test/e2e/compose/viewers.yaml -f worker/tools/init/template/examples.yaml
          kubectl wait --for=condition=Ready --timeout=60s rbacdefinition/viewers page/home
          kubectl get clusterrolebinding/viewers-auditors-view configmap/home
      - name: Open the console and the API
        run: |
          curl --fail --silent --show-error http://127.0.0.1:8080/ | grep '<title>'
          docker compose exec -T gateway longshore status
      - if: failure()
        run: docker compose ps --all && docker compose logs
