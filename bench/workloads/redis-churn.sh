#!/bin/sh
# Overwrites the keys of a local Redis with values of other sizes, and has it give freed memory back.
set -eu
began=$(date +%s%N)
for size in 200 2000 600 3000; do
	redis-benchmark -q -t set -r 50000 -n 200000 -d "$size" -P 32 -c 4 >/dev/null
	redis-cli memory purge >/dev/null
done
echo "work_ms=$((($(date +%s%N) - began) / 1000000))"
