/* library_loader FIFO LIBRARY... loads each LIBRARY after it has read a byte from FIFO, and prints a line.
 * It exits at the end of standard input. */
#include "../../workloads/support/call_log.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int fifo = open(argv[1], O_RDWR);
	char input_byte;

	for (int i = 2; i < argc; i++) {
		MUST(read(fifo, &input_byte, 1) != 1);
		if (!dlopen(argv[i], RTLD_NOW))
			exit_with_error("%s", dlerror());
		dprintf(STDOUT_FILENO, "loaded %s\n", argv[i]);
	}
	while (read(STDIN_FILENO, &input_byte, 1) > 0)
		;
}
