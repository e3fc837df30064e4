# actionlint accepts this file. It has never run on GitHub.
name: CI

on:
  push:
    branches: [main]
    tags: ['v*']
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
    # `.ci/run` ends with the tests in real pods and Compose.
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        node: [20, 24]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The test of an upgrade builds an earlier commit.
          fetch-depth: 0
      - uses: actions/setup-node@v5
        with:
          node-version: ${{ matrix.node }}
          cache: npm
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          # Only root can read the contents of the stand-in images.
          path: |
            ~/.cache/longshore/*
            !~/.cache/longshore/image-*
          key: programs-${{ runner.os }}-${{ hashFiles('infra/sandbox/programs.ts', 'test/support/*-programs.ts') }}
      - run: npm run check:package
      # It conflicts with the packages that the tests unpack.
      - run: sudo apt-get remove --yes containerd.io
      # This comes last, since its tests as root may leave files in the caches that only root can change.
      - run: .ci/run

  # This job and `compose` use the real base images, where `.ci/run` has stand-ins.
  images:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          build=(docker build --file infra/deploy/Dockerfile)
          build+=(--label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY")
          build+=(--label "org.opencontainers.image.revision=$GITHUB_SHA")
          "${build[@]}" --target longshore --tag longshore .
          "${build[@]}" --target tools --tag longshore:tools .
      - name: Run each program, confined as the chart confines it
        run: |
          confined=(docker run --rm --read-only --tmpfs /tmp --env HOME=/tmp --cap-drop ALL --network none)
          "${confined[@]}" longshore manifests crds >/dev/null
          "${confined[@]}" longshore:tools --version
          "${confined[@]}" --entrypoint sh longshore:tools -exc '
            trivy --version; pulumi version; git --version; ssh -V
            command -v pulumi-language-nodejs; command -v pulumi-language-yaml'
      - if: github.ref_type == 'tag'
        run: docker save --output images.tar longshore:latest longshore:tools
      - if: github.ref_type == 'tag'
        uses: actions/upload-artifact@v4
        with: { name: images, path: images.tar, retention-days: 7, compression-level: 1, overwrite: true }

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
          kubectl apply -f test/e2e/containers/viewers.yaml -f worker/tools/init/template/examples.yaml
          kubectl wait --for=condition=Ready --timeout=60s rbacdefinition/viewers page/home
          kubectl get clusterrolebinding/viewers-auditors-view configmap/home
      - name: Open the console and the API
        run: |
          curl --fail --silent --show-error http://127.0.0.1:8080/ | grep '<title>'
          docker compose exec -T gateway longshore status
      - if: failure()
        run: docker compose ps --all && docker compose logs

  # The rest is a release. The two jobs that may write run none of the repository's code, nor of its dependencies.
  package:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    outputs:
      image: ${{ steps.prepare.outputs.image }}
      tools-image: ${{ steps.prepare.outputs.tools-image }}
      charts: ${{ steps.prepare.outputs.charts }}
      prerelease: ${{ steps.prepare.outputs.prerelease }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false
      - run: npm run deps
      - id: prepare
        run: npx --no tsx .ci/release.ts "$GITHUB_REF_NAME" "$GITHUB_REPOSITORY" release >>"$GITHUB_OUTPUT"
      - run: npm pack --pack-destination release
      - uses: actions/upload-artifact@v4
        with: { name: release, path: release, retention-days: 7, overwrite: true }

  push:
    needs: [check, images, compose, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      packages: write
    env:
      IMAGE: ${{ needs.package.outputs.image }}
      TOOLS_IMAGE: ${{ needs.package.outputs.tools-image }}
      CHARTS: ${{ needs.package.outputs.charts }}
    steps:
      - uses: actions/download-artifact@v5
        with: { name: images }
      - uses: actions/download-artifact@v5
        with: { name: release, path: release }
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Push the images that were checked, and then the chart that names them
        run: |
          docker load --input images.tar
          docker tag longshore:latest "$IMAGE"
          docker tag longshore:tools "$TOOLS_IMAGE"
          docker push "$IMAGE"
          docker push "$TOOLS_IMAGE"
          helm push release/chart/*.tgz "$CHARTS"

  release:
    needs: [package, push]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with: { name: release, path: release }
      - name: Attach the package to the tag's release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PRERELEASE: ${{ needs.package.outputs.prerelease }}
        # A tag that was made on GitHub's release page has its release already.
        run: |
          if gh release view "$GITHUB_REF_NAME" >/dev/null; then
            gh release upload "$GITHUB_REF_NAME" release/*.tgz --clobber
          else
            gh release create "$GITHUB_REF_NAME" release/*.tgz --verify-tag --prerelease="$PRERELEASE" \
              --title "$GITHUB_REF_NAME" --notes-file release/notes.md
          fi
