/* Isolation for programs that use RCCL, which listens on TCP ports. */
#pragma once

/* Moves the calling thread, and the threads that it creates later, to a new network namespace that has only a
 * loopback interface. Exits if that fails. */
void enter_network_namespace(void);
