// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The tracer's programs, in one object because they share their maps. */

#include "uprobe.h"
#include "frequency.h"
#include "lifecycle.h"
#include "sample.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* bpf2go generates Go types from BTF, which includes only the types that a global references. */
const struct frequency_record *frequency_record_type;
const struct lifecycle_record *lifecycle_record_type;
const enum loss_bucket_layout *loss_bucket_layout_type;
