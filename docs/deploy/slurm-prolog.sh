#!/bin/bash
# Slurm's Prolog: records this node's part of a job that was submitted with --comment=roctap.
# It always exits with status 0, because a failed prolog drains the node.
export PATH=/usr/local/bin:/usr/bin:/bin
roctap=${ROCTAP:-roctap}
recordings_directory=${ROCTAP_RECORDINGS:-/var/lib/roctap} # must be writable only by root, and match the epilog

[[ ${SLURM_JOB_COMMENT-} =~ (^|[[:space:],])roctap($|[[:space:],]) ]] || exit 0
output_directory=$recordings_directory/$SLURM_JOB_ID.${SLURM_JOB_RESTART_COUNT:-0}-$SLURMD_NODENAME

# Root owns the directory until the epilog, so the job's user cannot redirect root's writes. If the prolog runs twice,
# the second mkdir fails.
umask 022
mkdir -p "$recordings_directory" && mkdir -m 700 "$output_directory" || exit 0

# Slurm creates the job's cgroup only after the prolog. Under cgroup v2 it is in the site's CgroupSlice, and from
# Slurm 26.05 its name is the SLUID unless CgroupJobIdPaths is set. The last pattern is for cgroup v1.
# shellcheck disable=SC2317,SC2329 # called through bash -c below
record_job_cgroup() {
	local job_cgroup=job_$SLURM_JOB_ID
	while ((SECONDS < 3600)); do
		for cgroup in /sys/fs/cgroup/{*/*slurmstepd.scope/{"${SLURM_JOB_SLUID:-$job_cgroup}","$job_cgroup"},freezer/slurm*/uid_*/"$job_cgroup"}; do
			[[ -d $cgroup ]] && exec "$roctap" record --cgroup "$cgroup" -o "$output_directory/roctap"
		done
		sleep 0.1
	done
	echo "timed out waiting for the cgroup of job $SLURM_JOB_ID"
}
export -f record_job_cgroup
export roctap output_directory

# The recorder inherits the lock on its log, which the epilog tests to detect that it is running.
# It runs in a new session, so that it is not killed with the prolog.
{ flock 9 && setsid --wait bash -c 'record_job_cgroup >&2 & echo $!' >"$output_directory/pid"; } </dev/null 9>>"$output_directory/log" 2>&9
exit 0
