/* The driver's transfers between a file and VRAM, which hipFile uses. */
#include "simgpu.h"

enum { STORAGE_READ = 1, STORAGE_WRITE = 2 };

union storage_args {
	struct {
		u64 handle, buffer_offset, file_offset, size;
		u32 operation;
		int fd;
	} in;
	struct {
		u64 size;
		int status;
	} out;
};

int transfer_file(void *argument)
{
	union storage_args *args = argument;
	struct buffer buffer;
	if (!find_buffer_by_handle(args->in.handle, &buffer) || args->in.buffer_offset > buffer.size ||
	    args->in.size > buffer.size - args->in.buffer_offset ||
	    (args->in.operation != STORAGE_READ && args->in.operation != STORAGE_WRITE))
		return EINVAL;
	u8 *memory = buffer.mem + args->in.buffer_offset;
	ssize_t size = args->in.operation == STORAGE_READ
			       ? pread(args->in.fd, memory, args->in.size, args->in.file_offset)
			       : pwrite(args->in.fd, memory, args->in.size, args->in.file_offset);
	int error = size < 0 ? errno : 0;
	args->out.size = error ? 0 : size;
	args->out.status = -error;
	return error;
}
