#!/usr/bin/env bash
# Prints the table of costs in docs/providers.md. Run it from the repository's root, with valgrind.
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
        heap=$(valgrind --tool=dhat --dhat-out-file="$out" "$program" "${run[@]}" 2>&1 |
            awk '/Total:/ { printf "%s | ", $6 } /t-gmax:/ { print $4 }')
        echo "| $protocol | $work | $instructions | $heap |"
    done
done
