name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: The tag is the crate's version
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq --raw-output '.packages[0].version')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "The tag is $GITHUB_REF_NAME, but Cargo.toml has version $version." >&2
            exit 1
          fi

  test:
    needs: version
    uses: ./.github/workflows/test.yml

  pypi:
    needs: test
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: packages
      - run: mkdir dist && mv ./*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          skip-existing: true

  npm:
    needs: test
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: packages
      - name: Publish each platform's package, and then the one that depends on them
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          version=${GITHUB_REF_NAME#v}
          registry=$(npm config get registry)
          echo "${registry#https:}:_authToken=\${NPM_TOKEN}" >>~/.npmrc
          for file in standpipe-{linux,darwin}-*.tgz "standpipe-$version.tgz"; do
            if [ -z "$(npm view "${file%"-$version.tgz"}@$version" version 2>/dev/null)" ]; then
              npm publish "./$file"
            fi
          done

  github:
    needs: [pypi, npm]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: packages
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" ./* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
