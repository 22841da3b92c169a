/* The KFD ioctls. They are matched by number, because their argument sizes differ between releases. */
#include "simgpu.h"

#include <sys/ioctl.h>
#include <sys/mman.h>

#define NUMBER(name) _IOC_NR(AMDKFD_IOC_##name)

/* Newer than Debian 12's kernel headers. */
enum { AVAILABLE_MEMORY = 0x23, EXPORT_DMABUF = 0x24, RUNTIME_ENABLE = 0x25, AIS_OP = 0x87 };

struct export_dmabuf_args {
	u64 handle;
	u32 flags;
	int fd;
};

static int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *args)
{
	struct kfd_process_device_apertures *apertures = (void *)args->kfd_process_device_apertures_ptr;
	for (u32 i = 0; i < (u32)machine.gpu_count && i < args->num_of_nodes; i++)
		apertures[i] = (struct kfd_process_device_apertures){
			.lds_base = 1ull << 48,
			.lds_limit = 1ull << 48 | UINT32_MAX,
			.scratch_base = 2ull << 48,
			.scratch_limit = 2ull << 48 | UINT32_MAX,
			.gpuvm_base = 1 << 16,
			.gpuvm_limit = (1ull << 47) - 1,
			.gpu_id = machine.gpus[i].id,
		};
	args->num_of_nodes = machine.gpu_count;
	return 0;
}

static int get_clock_counters(struct kfd_ioctl_get_clock_counters_args *args)
{
	args->gpu_clock_counter = read_gpu_ticks();
	args->cpu_clock_counter = read_clock_ns(CLOCK_MONOTONIC_RAW);
	args->system_clock_counter = read_clock_ns(CLOCK_BOOTTIME);
	args->system_clock_freq = 1000000000;
	return 0;
}

/* A no-op, since every buffer is already accessible to every GPU. */
static int change_mapping(struct kfd_ioctl_map_memory_to_gpu_args *args)
{
	args->n_success = args->n_devices;
	return 0;
}

/* Pages never migrate, so attributes have no effect, including prefetch locations. */
static int set_svm_attributes(const struct kfd_ioctl_svm_args *args)
{
	if (args->op != KFD_IOCTL_SVM_OP_SET_ATTR)
		return EINVAL;
	enable_svm();
	return 0;
}

/* XNACK is always disabled. A negative *mode is a query. */
static int set_xnack_mode(int32_t *mode)
{
	if (*mode > 0)
		return EPERM;
	*mode = 0;
	return 0;
}

/* The dma-buf is a memfd that contains the buffer's handle, which amdgpu_bo_import reads. */
static int export_dmabuf(struct export_dmabuf_args *args)
{
	args->fd = memfd_create("dmabuf", MFD_CLOEXEC);
	return args->fd < 0 || write(args->fd, &args->handle, sizeof args->handle) < 0 ? errno : 0;
}

/* Handles the ioctl with the given number. Returns 0 or an errno value. */
int handle_kfd_ioctl(u32 number, void *arg)
{
	log_message(2, "ioctl %#x\n", number);
	switch (number) {
	case NUMBER(GET_VERSION):
		*(struct kfd_ioctl_get_version_args *)arg =
			(struct kfd_ioctl_get_version_args){1, settings.kfd_minor};
		return 0;
	case NUMBER(GET_PROCESS_APERTURES_NEW):
		return get_apertures(arg);
	case NUMBER(GET_CLOCK_COUNTERS):
		return get_clock_counters(arg);
	case NUMBER(ALLOC_MEMORY_OF_GPU):
		return alloc_memory(arg);
	case NUMBER(FREE_MEMORY_OF_GPU):
		return free_memory(*(u64 *)arg);
	case NUMBER(MAP_MEMORY_TO_GPU):
	case NUMBER(UNMAP_MEMORY_FROM_GPU):
		return change_mapping(arg);
	case NUMBER(CREATE_QUEUE):
		return create_queue(arg);
	case NUMBER(DESTROY_QUEUE):
		return destroy_queue(*(u32 *)arg);
	case NUMBER(CREATE_EVENT):
		return create_event(arg);
	case NUMBER(DESTROY_EVENT):
		return update_event(*(u32 *)arg, EVENT_DESTROY);
	case NUMBER(SET_EVENT):
		return update_event(*(u32 *)arg, EVENT_SET);
	case NUMBER(RESET_EVENT):
		return update_event(*(u32 *)arg, EVENT_RESET);
	case NUMBER(WAIT_EVENTS):
		return wait_events(arg);
	case NUMBER(SVM):
		return set_svm_attributes(arg);
	case NUMBER(SET_XNACK_MODE):
		return set_xnack_mode(arg);
	case EXPORT_DMABUF:
		return export_dmabuf(arg);
	case AIS_OP:
		return transfer_file(arg);
	case AVAILABLE_MEMORY:
		*(u64 *)arg = 16ull << 30;
		return 0;
	case RUNTIME_ENABLE:
	case NUMBER(GET_TILE_CONFIG):
	case NUMBER(ACQUIRE_VM):
	case NUMBER(SET_MEMORY_POLICY):
	case NUMBER(SET_SCRATCH_BACKING_VA):
	case NUMBER(SET_TRAP_HANDLER):
	case NUMBER(UPDATE_QUEUE):
	case NUMBER(SET_CU_MASK):
		return 0;
	}
	log_message(1, "ioctl %#x is not supported\n", number);
	return EINVAL;
}
