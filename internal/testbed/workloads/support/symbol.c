/* Registers a __device__ variable as hipcc does. */
#include "gpu.h"

#include <stdio.h>

void **__hipRegisterFatBinary(const void *wrapper);
void __hipRegisterVar(void **module, void *handle, const char *host_name, const char *device_name,
		      int external, size_t size, int constant, int global);

static const char assembly[] = ".data\n"
			       ".globl variable\n"
			       ".type variable, @object\n"
			       ".p2align 8\n"
			       "variable: .zero %d\n"
			       ".size variable, . - variable\n"
			       ".amdgpu_metadata\n"
			       "amdhsa.version: [1, 1]\n"
			       "amdhsa.kernels: []\n"
			       ".end_amdgpu_metadata\n";

void *register_symbol(void)
{
	static struct bundle {
		char magic[24];
		uint64_t entries, offset, size, target_length;
		char target[128];
		_Alignas(4096) char code[2 * SYMBOL_BYTES];
	} bundle = {
		.magic = "__CLANG_OFFLOAD_BUNDLE__", .entries = 1, .offset = offsetof(struct bundle, code)};
	static struct {
		uint32_t magic, version;
		void *bundle, *unused;
	} wrapper = {0x48495046, 1, &bundle, NULL};
	static char handle;

	char source[sizeof assembly + 16];
	sprintf(source, assembly, SYMBOL_BYTES);
	bundle.target_length = sprintf(bundle.target, "hipv4-%s", get_isa_name());
	bundle.size = build_code_object(ASSEMBLY, source, bundle.code, sizeof bundle.code);
	__hipRegisterVar(__hipRegisterFatBinary(&wrapper), &handle, "variable", "variable", 0, SYMBOL_BYTES,
			 0, 0);
	return &handle;
}
