package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/internal/textfmt"
	"github.com/roctap/roctap/smi"
)

// agentState is an agent with its current metric values, keyed by metric name.
type agentState struct {
	agents.Agent
	Suspended bool               `json:"suspended,omitzero"`
	Metrics   map[string]float64 `json:"metrics"`
}

type agentsCommand struct {
	asJSON  bool
	sysroot string
	gpus    string
}

func newAgentsCommand() *cobra.Command {
	c := &agentsCommand{}
	cmd := &cobra.Command{
		Use:   "agents [flags]",
		Short: "list the CPUs and GPUs with their current readings",
		Args:  expectArgs(0, 0, "no arguments"),
		RunE:  c.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.asJSON, "json", false, "print every property, link and reading as JSON")
	flags.StringVar(&c.sysroot, "sysroot", "/", "read /sys and /proc under `DIR`")
	flags.StringVar(&c.gpus, "gpus", "all", "`LIST` of GPU indices and PCI addresses, all or none")
	return cmd
}

func (c *agentsCommand) run(cmd *cobra.Command, _ []string) error {
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	allAgents, err := agents.Discover(c.sysroot)
	if err != nil {
		return err
	}
	gpus, err := allAgents.SelectGPUs(c.gpus)
	if err != nil {
		return fmt.Errorf("--gpus: %w", err)
	}
	gpuStates, err := readGPUStates(c.sysroot, gpus, stderr)
	if err != nil {
		return err
	}
	var states []agentState
	for _, agent := range allAgents {
		if agent.Type == agents.CPU {
			states = append(states, agentState{Agent: agent, Metrics: map[string]float64{}})
		} else if state, selected := gpuStates[agent.ID]; selected {
			states = append(states, state)
		}
	}
	if c.asJSON {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(states)
	}
	return printAgents(stdout, states)
}

// readGPUStates samples each device of gpus once. For a device that cannot be read, it prints the error to stderr
// and returns a state without metrics.
func readGPUStates(sysroot string, gpus agents.List, stderr io.Writer) (map[agents.ID]agentState, error) {
	devices, err := smi.Devices(sysroot, gpus)
	if err != nil {
		return nil, err
	}
	states := make(map[agents.ID]agentState)
	for _, device := range devices {
		var sample smi.Sample
		err := device.Read(&sample)
		device.Close()
		if err != nil {
			fmt.Fprintf(stderr, "roctap: no readings from %s: %s\n", device.PCIAddress, textfmt.EscapeNonPrintable(err.Error()))
		}
		for _, gpu := range device.Agents {
			metrics := make(map[string]float64)
			for _, source := range []smi.Sample{sample, device.PartitionSample(gpu.ID)} {
				for metric, value := range source.All() {
					metrics[metric.String()] = value
				}
			}
			states[gpu.ID] = agentState{Agent: gpu, Suspended: errors.Is(err, smi.ErrSuspended), Metrics: metrics}
		}
	}
	return states, nil
}

// printAgents writes a table of the CPUs and a table of the GPUs to stdout. Lines are truncated to [maxColumns].
func printAgents(stdout io.Writer, states []agentState) error {
	cpuTable, gpuTable := "CPU\tNODE\tNAME\tLOGICAL CPUS\n", ""
	for _, s := range states {
		name := textfmt.EscapeNonPrintable(s.ProductName)
		if s.Type == agents.CPU {
			cpuTable += fmt.Sprintf("%d\t%d\t%s\t%s\n", s.LogicalNodeTypeID, s.NodeID, name, cmp.Or(textfmt.FormatRangeList(s.CPUs), "-"))
			continue
		}
		gpuTable += fmt.Sprintf("%d\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", s.GPUIndex, s.NodeID, s.PCIAddress, s.Name,
			s.formatMetric(s.selectMetric(smi.PartitionGFXBusy, smi.GFXBusy), "%.0f%%", 1),
			s.formatMetric(s.selectMetric(smi.PartitionGFXClock, smi.GFXClock), "%.0f", 1), s.formatMetric(smi.Power, "%.0f", 1),
			s.formatMetric(smi.Temperature, "%.0f", 1), s.formatMetric(smi.VRAMUsed, "%.1f", 1<<30), strings.TrimPrefix(name, "AMD "))
	}
	if gpuTable != "" {
		gpuTable = "\nGPU\tNODE\tPCI\tISA\tBUSY\tMHz\tW\t°C\tGiB\tNAME\n" + gpuTable
	}
	var alignedText strings.Builder
	table := tabwriter.NewWriter(&alignedText, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, cpuTable, gpuTable)
	if err := table.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(alignedText.String()) {
		if runes := []rune(line); len(runes) > maxColumns+len("\n") {
			line = string(runes[:maxColumns-1]) + "…\n"
		}
		if _, err := io.WriteString(stdout, line); err != nil {
			return err
		}
	}
	return nil
}

// selectMetric returns partitionMetric if the agent has a reading of it, and otherwise deviceMetric.
func (s agentState) selectMetric(partitionMetric, deviceMetric smi.Metric) smi.Metric {
	if _, ok := s.Metrics[partitionMetric.String()]; ok {
		return partitionMetric
	}
	return deviceMetric
}

// formatMetric formats the value of metric divided by unit, or returns "-" if the agent has no such value.
func (s agentState) formatMetric(metric smi.Metric, format string, unit float64) string {
	if value, ok := s.Metrics[metric.String()]; ok {
		return fmt.Sprintf(format, value/unit)
	}
	return "-"
}
