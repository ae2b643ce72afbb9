# A tag such as v1.2.3 tests, builds and publishes that version. Started by hand, it publishes nothing.
# The tag must match the version in CMakeLists.txt and in the chart's Chart.yaml, and a section of CHANGELOG.md.
#
# The wheel, the Debian packages and the chart always go to the repository's releases. These settings add more:
#   variable IMAGE_REPOSITORY   HOST/PATH to push the image to, with the secrets REGISTRY_USER and REGISTRY_PASSWORD
#   variable PUBLISH_TO_PYPI    `true`, once PyPI trusts this workflow in the environment `release`
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
  workflow_dispatch:

permissions: {}

concurrency:
  group: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  chart:
    runs-on: ubuntu-24.04
    permissions: {contents: read}
    outputs:
      version: ${{ steps.version.outputs.version }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - name: Check the version, and take its notes from the changelog
        id: version
        run: |
          version=$(sed -n 's/^project(longarm VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)
          if [[ $GITHUB_REF_TYPE == tag && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "The tag is $GITHUB_REF_NAME, but CMakeLists.txt has version $version" >&2 && exit 1
          fi
          awk -v version="$version" '/^## / { wanted = $2 == version; next } wanted' CHANGELOG.md >notes.md
          grep -q . notes.md || { echo "CHANGELOG.md has no section '## $version'" >&2 && exit 1; }
          echo "version=$version" >>"$GITHUB_OUTPUT"
      - name: Package the chart, with the published image as its default
        id: chart
        env:
          IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
        run: |
          sed -i "s|^  repository: \"\"|  repository: \"$IMAGE_REPOSITORY\"|" packaging/helm/longarm/values.yaml
          helm package packaging/helm/longarm --destination dist
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with: {name: files-chart, path: dist/*.tgz, if-no-files-found: error}
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with: {name: notes, path: notes.md, if-no-files-found: error}

  test:
    needs: chart
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions: {contents: read}
    # The tests make namespaces and mounts of their own.
    container: {image: "debian:12", options: --privileged --init}
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with: {init-shell: none}
      - run: .ci/run

  wheel:
    needs: chart
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with: {init-shell: none}
      - run: scripts/python wheel
      - name: Try the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/try"
          "$RUNNER_TEMP/try/bin/pip" install --no-index dist/*.whl
          "$RUNNER_TEMP/try/bin/python" -I -c 'import longarm'
          LONGARM=$RUNNER_TEMP/try/bin/longarm scripts/demo README.md
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with: {name: files-wheel, path: dist/*.whl, if-no-files-found: error}

  image:
    needs: chart
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - name: Build the Debian packages, and the image from them
        run: |
          docker build --file packaging/Dockerfile --target packages --output dist .
          docker build --file packaging/Dockerfile --tag longarm .
          docker run --rm --read-only --cap-drop ALL longarm serve scratch=1M --check
          docker save --output image.tar longarm
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with: {name: files-debian, path: dist/*.deb, if-no-files-found: error}
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with: {name: image, path: image.tar, if-no-files-found: error}

  # The jobs that hold credentials run nothing from the checkout.
  publish:
    if: github.event_name == 'push'
    needs: [chart, test, wheel, image]
    runs-on: ubuntu-24.04
    environment: release
    permissions: {contents: write}
    env:
      VERSION: ${{ needs.chart.outputs.version }}
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with: {pattern: files-*, merge-multiple: true, path: dist}
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with: {pattern: "{notes,image}", merge-multiple: true}
      - name: Push the image
        if: vars.IMAGE_REPOSITORY != ''
        env:
          IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker load --input image.tar
          docker tag longarm "$IMAGE_REPOSITORY:$VERSION"
          docker login "${IMAGE_REPOSITORY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$IMAGE_REPOSITORY:$VERSION"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          (cd dist && sha256sum -- *) >SHA256SUMS
          gh release create "v$VERSION" --verify-tag --title "Longarm $VERSION" --notes-file notes.md dist/* SHA256SUMS

  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: publish
    runs-on: ubuntu-24.04
    environment: release
    permissions: {id-token: write}
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with: {name: files-wheel, path: dist}
      - uses: pypa/gh-action-pypi-publish@ed0c53931b1dc9bd32cbe73a98c7f6766f8a527e # v1.13.0
