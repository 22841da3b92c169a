/* bystander forks a child that exits immediately, once per millisecond. It starts after the pause point
 * "ready" and stops when standard input is closed. It then prints the mean duration of fork in nanoseconds.
 */
#include "../../workloads/support/call_log.h"

#include <poll.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
	uint64_t total_ns = 0, fork_count = 0;

	pause_at("ready");
	do {
		uint64_t start = get_boottime_ns();
		pid_t child = fork();

		if (child == 0)
			_exit(0);
		total_ns += get_boottime_ns() - start;
		fork_count++;
		MUST(waitpid(child, NULL, 0) != child);
	} while (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 1) == 0);
	printf("%lu\n", total_ns / fork_count);
}
