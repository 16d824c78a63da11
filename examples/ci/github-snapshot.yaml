# Prepares a cluster once, and runs four jobs on forks of it. A job that fails keeps its cluster for two hours.
# The runner needs `berth` on its PATH.
name: operator
on: push
permissions:
  contents: read
  id-token: write
env:
  SERVER: ${{ vars.BERTH_SERVER }}
  AUTHORITY: ${{ vars.BERTH_CERTIFICATE_AUTHORITY }}
  SNAPSHOT: run-${{ github.run_id }}-${{ github.run_attempt }}
jobs:
  prepare:
    runs-on: self-hosted
    outputs:
      snapshot: ${{ steps.save.outputs.snapshot }}
    steps:
    - uses: actions/checkout@v4
    - run: berth login --server "$SERVER" --certificate-authority <(echo "$AUTHORITY") --github-actions --namespace ci
    - id: save
      run: |
        berth run --purpose dev --name "$SNAPSHOT" --apply config/crd -- berth snapshot "$SNAPSHOT" --name "$SNAPSHOT" --ttl 1d
        echo "snapshot=$SNAPSHOT" >>"$GITHUB_OUTPUT"
  test:
    needs: prepare
    runs-on: self-hosted
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARD: ${{ matrix.shard }}
      SAVED: ${{ needs.prepare.outputs.snapshot }}
    steps:
    - uses: actions/checkout@v4
    - run: berth login --server "$SERVER" --certificate-authority <(echo "$AUTHORITY") --github-actions --namespace ci
    - run: berth run --purpose dev --snapshot "$SAVED" --label "shard=$SHARD" --keep-on-failure=2h -- make test
