#include "gpu.h"

static hsa_status_t add_agent(hsa_agent_t agent, void *agent_list)
{
	struct agents *agents = agent_list;
	hsa_device_type_t type;
	MUST(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
	if (type == HSA_DEVICE_TYPE_GPU)
		agents->gpus[agents->gpu_count++] = agent;
	else
		agents->cpu = agent;
	return HSA_STATUS_SUCCESS;
}

struct agents find_agents(void)
{
	struct agents agents = {0};
	MUST(hsa_init());
	MUST(hsa_iterate_agents(add_agent, &agents));
	return agents;
}

void wait_for_signal(hsa_signal_t signal)
{
	while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX,
					 HSA_WAIT_STATE_BLOCKED))
		;
	hsa_signal_store_screlease(signal, 1);
}
