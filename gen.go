// Package roctap only holds the recipes for the BPF objects and their Go bindings.
// Both are committed, so that building needs nothing but Go. The library's entry point is package tracer.
package roctap

//go:generate -command bpf2go go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target amd64 -cflags "-mcpu=v3 -Wall -Werror"

//go:generate bpf2go -go-package probe -output-dir internal/probe -output-stem tracer -type record_kind -type loss_bucket_layout -type record_header -type thread_identity -type address_range -type operand -type operand_kind -type mapping_kind -type mapping_backing -type declared_memory -type agent_kind -type signal_memory -type endpoint_layout -type endpoint -type site_flags -type library -type call_kind -type payload_kind -type event_payload -type memory_payload -type range_payload -type doorbell_payload -type collective_payload -type communicator_layout -type batch_format -type batch_role -type snapshot -type stack_bytes -type call_record -type frequency_record -type lifecycle_record -type python_runtime -type python_layout -type python_frame -type python_end -type python_text -type python_stack_record -type python_code_record c bpf/tracer.bpf.c
//go:generate bpf2go -go-package probe -output-dir internal/probe -output-stem threads -type thread_context -type thread_status threads bpf/threads.bpf.c
//go:generate bpf2go -go-package cpuclock -output-dir internal/machine/cpuclock cycles bpf/cpuclock.bpf.c
//go:generate bpf2go -go-package probe -output-dir internal/probe -no-global-types placement bpf/placement.bpf.c
