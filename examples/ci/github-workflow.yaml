# A job that gets a cluster with its own token, and stores no secret. The runner needs `berth` on its PATH.
name: e2e
on: push
permissions:
  contents: read
  id-token: write
jobs:
  e2e:
    runs-on: self-hosted
    env:
      SERVER: ${{ vars.BERTH_SERVER }}
      AUTHORITY: ${{ vars.BERTH_CERTIFICATE_AUTHORITY }}
    steps:
    - uses: actions/checkout@v4
    - run: berth login --server "$SERVER" --certificate-authority <(echo "$AUTHORITY") --github-actions --namespace ci
    - run: berth run --purpose dev -- make e2e
