# On a tag such as v0.2.0, publishes the image and the program for amd64 and arm64.
# Each architecture builds on its own runner, so that nothing is compiled under emulation.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash # With pipefail, which the default shell lacks.

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Build the image
        run: docker build --file deploy/Dockerfile --tag "berth:$ARCH" .

      - name: Check that the programs run, and that the version is the tag's
        run: |
          for program in nats-server etcd kube-apiserver kube-controller-manager; do
            docker run --rm --entrypoint "$program" "berth:$ARCH" --version
          done
          version=$(docker run --rm "berth:$ARCH" --version)
          if [[ $version != "berth ${GITHUB_REF_NAME#v}" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the program is $version. Set the version in Cargo.toml and tag again."
            exit 1
          fi

      # The archive holds the image's own binary, so there is one build to trust.
      - name: Pack the program and the image
        run: |
          mkdir out
          docker cp "$(docker create "berth:$ARCH"):/usr/local/bin/berth" berth
          tar --create --gzip --owner=0 --group=0 --file "out/berth-linux-$ARCH.tar.gz" berth LICENSE
          docker save --output "out/image-$ARCH.tar" "berth:$ARCH"

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: out
          if-no-files-found: error
          retention-days: 1

  # Only this job may write, and it runs none of the code that was built. Nothing is published unless both builds pass.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true

      - name: Push the image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "image-$arch.tar"
            docker tag "berth:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          digest=$(docker buildx imagetools inspect "$image" --format '{{json .Manifest}}' | jq --exit-status --raw-output .digest)
          echo "$image@$digest" >image.txt

      - name: Publish the release
        run: |
          sha256sum berth-linux-*.tar.gz image.txt >SHA256SUMS
          flags=(--repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes --notes "Image: $(cat image.txt)")
          if [[ $GITHUB_REF_NAME == *-* ]]; then
            flags+=(--prerelease)
          fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" berth-linux-*.tar.gz image.txt SHA256SUMS
