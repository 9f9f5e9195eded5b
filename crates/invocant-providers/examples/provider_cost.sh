#!/usr/bin/env bash
# Prints what an exchange costs on three protocols. Run it from the repository's root, with valgrind.
# Instructions are those of the exchange. Allocations and heap are those of the whole process.
set -euo pipefail

cargo build --quiet --release -p invocant-providers --example provider_cost
program=${CARGO_TARGET_DIR:-target}/release/examples/provider_cost
out=$(mktemp)
trap 'rm -f "$out"' EXIT

echo '| Protocol | Work | Instructions | Allocations | Peak heap, bytes |'
for protocol in chat responses anthropic; do
    for work in 'arguments 1' 'arguments 10' 'text 2000' 'history 100'; do
        read -ra run <<<"$protocol $work"
        instructions=$(valgrind --tool=callgrind --callgrind-out-file="$out" --toggle-collect='*::measured' \
            "$program" "${run[@]}" 2>&1 | awk '/refs:/ { print $NF }')
        allocations=$(valgrind --tool=massif --massif-out-file="$out" --peak-inaccuracy=0 --trace-malloc=yes \
            "$program" "${run[@]}" 2>&1 | grep -cE '(malloc|calloc|realloc|memalign)\(')
        heap=$(sed -n 's/^mem_heap_B=//p' "$out" | sort -n | tail -n 1)
        echo "| $protocol | $work | $instructions | $allocations | $heap |"
    done
done
