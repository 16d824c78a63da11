#!/usr/bin/env bash
# Fuzzes Berth's parsers, one after another, and stops at the first fault. See docs/fuzzing.md.
#
#   deploy/fuzz.sh [SECONDS [TARGET...]]    600 seconds of events, subjects and templates, unless told otherwise
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || targets=(events subjects templates)
# To libFuzzer, 0 seconds are for ever.
[[ $seconds =~ ^[1-9][0-9]*$ ]] || { echo "✗ usage: deploy/fuzz.sh [SECONDS [TARGET...]]" >&2 && exit 2; }
for target in "${targets[@]}"; do
  [[ -f tests/fuzz/targets/$target.rs ]] || { echo "✗ tests/fuzz/targets has no target named $target" >&2 && exit 2; }
done

# The parsers' dependencies are fuzzed in the versions that Berth is built with.
cp Cargo.lock tests/fuzz/
# The coverage flags of cargo-fuzz. Only its sanitizers need nightly, and Berth has no unsafe code.
coverage=(--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
# Naming the host keeps the flags away from build scripts, which do not link libFuzzer.
host=$(rustc --print host-tuple)
RUSTFLAGS=${coverage[*]} cargo build --manifest-path tests/fuzz/Cargo.toml --target "$host" \
  --target-dir tests/fuzz/target "${targets[@]/#/--bin=}"

for target in "${targets[@]}"; do
  echo "► fuzzing $target for ${seconds}s" >&2
  mkdir -p "tests/fuzz/corpus/$target" tests/fuzz/faults
  # Room for the longest subject, or for any example.
  if [[ $target == subjects ]]; then longest=512; else longest=4096; fi
  # libFuzzer adds to the first folder, and only reads the others.
  "tests/fuzz/target/$host/debug/$target" -max_total_time="$seconds" -max_len="$longest" -rss_limit_mb=1024 \
    -timeout=25 -dict=tests/fuzz/words.dict -artifact_prefix="tests/fuzz/faults/$target-" \
    -print_funcs=0 -print_final_stats=1 "tests/fuzz/corpus/$target" examples
  echo "✔ $target is clean" >&2
done
