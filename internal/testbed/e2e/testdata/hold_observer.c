/*
 * hold_observer LIBRARY FIFO [debug] reads "PID SIGNAL" from FIFO, and forks a child that loads LIBRARY. As
 * soon as ptrace has stopped the child, it sends SIGNAL to PID, or to the child if PID is 0. It prints on one
 * line what it and the child have observed, and then the duration of the load. With "debug", it traces the
 * child.
 */
#include "../../workloads/support/call_log.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static void report_signal(int signal_number)
{
	dprintf(STDOUT_FILENO, " handled");
}

static bool is_in_tracing_stop(pid_t pid)
{
	char path[32], state = 0;

	snprintf(path, sizeof path, "/proc/%d/stat", pid);
	FILE *file = fopen(path, "r");
	MUST(!file || fscanf(file, "%*d %*s %c", &state) != 1 || fclose(file));
	return state == 't';
}

/* Prints each change of the state of child that waitpid reports, until child has ended. */
static void observe_child(pid_t child, pid_t signaled_pid, int signal_number)
{
	for (bool was_held = false;; usleep(1000)) {
		int status;

		if (!was_held && (was_held = is_in_tracing_stop(child))) {
			usleep(20000); /* so that the signal arrives during the hold, not before it */
			dprintf(STDOUT_FILENO, " held");
			MUST(kill(signaled_pid, signal_number));
		}
		if (waitpid(child, &status, WNOHANG | WUNTRACED | WCONTINUED) <= 0)
			continue;
		if (WIFSTOPPED(status)) {
			dprintf(STDOUT_FILENO, " stopped:%d", WSTOPSIG(status));
			MUST(kill(child, SIGCONT));
		} else if (WIFCONTINUED(status)) {
			dprintf(STDOUT_FILENO, " continued");
		} else {
			dprintf(STDOUT_FILENO, " status:%d", status);
			return;
		}
	}
}

int main(int argc, char **argv)
{
	int signaled_pid, signal_number;
	FILE *fifo = fopen(argv[2], "r");

	MUST(!fifo || fscanf(fifo, "%d %d", &signaled_pid, &signal_number) != 2);
	/* Polling must not miss a hold on a loaded machine. */
	sched_setscheduler(0, SCHED_RR | SCHED_RESET_ON_FORK, &(struct sched_param){1});
	dprintf(STDOUT_FILENO, "observed");

	uint64_t start = get_boottime_ns();
	pid_t child = fork();
	if (!child) {
		signal(SIGUSR1, report_signal);
		MUST(argc > 3 && ptrace(PTRACE_TRACEME, 0, 0, 0));
		_exit(!dlopen(argv[1], RTLD_NOW));
	}
	observe_child(child, signaled_pid ?: child, signal_number);
	dprintf(STDOUT_FILENO, "\nduration %lu ms\n", (get_boottime_ns() - start) / 1000000);
}
