#!/bin/bash
# Slurm's Epilog: stops the recording that the prolog started, and makes the job's user the owner of its files.
# It always exits with status 0, because a failed epilog drains the node.
export PATH=/usr/local/bin:/usr/bin:/bin
recordings_directory=${ROCTAP_RECORDINGS:-/var/lib/roctap}

# A directory that root no longer owns is from an earlier run of the job, and its contents are untrusted.
for output_directory in "$recordings_directory/$SLURM_JOB_ID".*"-$SLURMD_NODENAME"; do
	[[ -O $output_directory && -f $output_directory/log ]] || continue
	# While the log is locked, the recorder is running, so its PID has not been reused.
	for signal in TERM KILL; do
		flock --nonblock "$output_directory/log" true && break
		kill -s $signal "$(<"$output_directory/pid")"
		flock --timeout 60 "$output_directory/log" true
	done
	rm -f "$output_directory/pid"
	find "$output_directory" -depth -exec chown --no-dereference "$SLURM_JOB_UID:$SLURM_JOB_GID" {} +
done
exit 0
