// Package queues observes a process's kernels by reading its AQL queues, with no probe and no ptrace.
//
// Three kinds of goroutine share the work:
//
//   - The [Sampler] reads the indexes and the new packets of every queue at a jittered rate.
//   - One inspector for each process does the slow reads: it finds queues, and parses code objects.
//   - The [Timeline], on the consumer's goroutine, names the packets, adds the copy engines' transfers, and emits events.
//
// [TakeSnapshot] does the reads of the first two once. See docs/internals/queues.md.
package queues
