// Package e2e contains the end-to-end tests. They run the roctap command on AMD's libraries and the simulated driver,
// and compare its recordings with the workloads' call logs. They require root.
//
// Tests that attach probes system-wide, create cgroups or set CPU frequencies run in a guest or in a PID namespace.
package e2e
