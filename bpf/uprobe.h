/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The uprobe program. Each traced function has a uprobe at its entry, and others just before it returns.
 * There is no uretprobe: it replaces the return address, so an exception would abort the target.
 */
#pragma once

#include "entry.h"
#include "exit.h"

SEC("uprobe")
int handle_uprobe(struct pt_regs *regs)
{
	__u64 cookie = bpf_get_attach_cookie(regs);
	__u32 site_index = cookie;
	const struct site *site = bpf_map_lookup_elem(&sites, &site_index);

	if (!site || phase == PHASE_STOPPED)
		return 0;
	if (site->flags & SITE_EXIT)
		handle_exit(site, regs);
	else if (site->flags & SITE_PYTHON_FREE)
		invalidate_python_hashes();
	else if (phase == PHASE_TRACING)
		handle_entry(site, regs, cookie);
	return 0;
}
