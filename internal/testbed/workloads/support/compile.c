/* Builds code objects with the release's comgr, so that a workload needs no compiler for GPUs. */
#include "gpu.h"

#include <stdio.h>
#include <string.h>

#if __has_include(<amd_comgr/amd_comgr.h>)
#include <amd_comgr/amd_comgr.h>
#else
#include <amd_comgr.h>
#endif

const char *get_isa_name(void)
{
	static char isa[96];
	char processor[64];
	MUST(hsa_agent_get_info(find_agents().gpus[0], HSA_AGENT_INFO_NAME, processor));
	sprintf(isa, "amdgcn-amd-amdhsa--%s", processor);
	return isa;
}

static amd_comgr_data_set_t run_comgr_action(amd_comgr_action_kind_t action, amd_comgr_data_set_t input)
{
	amd_comgr_action_info_t info;
	amd_comgr_data_set_t output;
	MUST(amd_comgr_create_action_info(&info));
	MUST(amd_comgr_action_info_set_isa_name(info, get_isa_name()));
	if (action == AMD_COMGR_ACTION_COMPILE_SOURCE_TO_BC)
		MUST(amd_comgr_action_info_set_language(info, AMD_COMGR_LANGUAGE_OPENCL_1_2));
	MUST(amd_comgr_create_data_set(&output));
	MUST(amd_comgr_do_action(action, info, input, output));
	return output;
}

size_t build_code_object(enum source_language language, const char *source, char *code, size_t capacity)
{
	amd_comgr_data_t data;
	amd_comgr_data_set_t data_set;
	MUST(amd_comgr_create_data(AMD_COMGR_DATA_KIND_SOURCE, &data));
	MUST(amd_comgr_set_data(data, strlen(source), source));
	MUST(amd_comgr_set_data_name(data, language == OPENCL ? "source.cl" : "source.s"));
	MUST(amd_comgr_create_data_set(&data_set));
	MUST(amd_comgr_data_set_add(data_set, data));
	if (language == OPENCL) {
		data_set = run_comgr_action(AMD_COMGR_ACTION_COMPILE_SOURCE_TO_BC, data_set);
		data_set = run_comgr_action(AMD_COMGR_ACTION_CODEGEN_BC_TO_RELOCATABLE, data_set);
	} else {
		data_set = run_comgr_action(AMD_COMGR_ACTION_ASSEMBLE_SOURCE_TO_RELOCATABLE, data_set);
	}
	data_set = run_comgr_action(AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE, data_set);

	size_t size;
	MUST(amd_comgr_action_data_get_data(data_set, AMD_COMGR_DATA_KIND_EXECUTABLE, 0, &data));
	MUST(amd_comgr_get_data(data, &size, NULL));
	MUST(size > capacity);
	MUST(amd_comgr_get_data(data, &size, code));
	return size;
}
