#include "network.h"

#include "call_log.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

void enter_network_namespace(void)
{
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
	MUST(unshare(CLONE_NEWNET));
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	MUST(ioctl(fd, SIOCSIFFLAGS, &loopback));
	close(fd);
}
