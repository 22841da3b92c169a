#!/bin/bash
# perf.sh GROUP DEFINITIONS ARG...: defines uprobes, and runs `perf record ARG...` until EOF on stdin.
# It must run in its own mount namespace. The uprobe definitions are system-wide, so it always removes them.
set -euo pipefail

group=$1 definitions=$2
shift 2
tracefs=/sys/kernel/tracing

remove_probes() {
	for event in "$tracefs/events/$group"/*/; do
		[[ ! -d $event ]] || echo "-:$group/$(basename "$event")" >>"$tracefs/uprobe_events"
	done
}

mountpoint -q "$tracefs" || mount -t tracefs tracefs "$tracefs"
trap remove_probes EXIT
trap exit HUP INT PIPE TERM # a trap runs after perf exits; until then its probes cannot be removed
echo "$definitions" >>"$tracefs/uprobe_events"
perf record "$@" -- sh -c 'echo "perf: tracing" >&2 && exec cat'
