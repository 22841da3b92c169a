/* <linux/kfd_ioctl.h> includes this header, which Debian 12 does not ship, for its integer types alone. */
#include <linux/types.h>
