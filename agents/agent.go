// Package agents lists a machine's CPUs and GPUs as the KFD topology describes them,
// numbered as rocprofiler numbers them.
package agents

// ID identifies an agent on its machine. It is the KFD topology node number.
type ID uint32

// Type is the type of an agent: CPU or GPU.
type Type string

// The types of agent.
const (
	CPU Type = "CPU"
	GPU Type = "GPU"
)

// unknownName is the placeholder for a name that the machine does not report. rocprofiler uses the same.
const unknownName = "unknown"

// Agent is the CPUs of one NUMA node, a GPU or a GPU partition.
type Agent struct {
	Type   Type `json:"type"`
	ID     ID   `json:"id"`
	NodeID int  `json:"node_id"`
	// LogicalNodeID is the index among the nodes that the reader's device cgroup does not hide.
	LogicalNodeID int `json:"logical_node_id"`
	// LogicalNodeTypeID is the agent's index among those of its type.
	LogicalNodeTypeID int    `json:"logical_node_type_id"`
	GPUIndex          int    `json:"gpu_index"` // -1 for a CPU
	DeviceID          uint16 `json:"device_id"` // PCI
	Name              string `json:"name"`      // of a GPU, its instruction set: "gfx90a"
	ModelName         string `json:"model_name"`
	VendorName        string `json:"vendor_name"`
	ProductName       string `json:"product_name"`
	// PCIAddress has the form "0000:05:00.0". The partitions of a GPU share it. A CPU has none.
	PCIAddress string `json:"pci_address"`
	// Card is the PCI device's entry in /sys/class/drm, such as "card1", if it has one.
	Card string `json:"card,omitempty"`
	// GPUID is the key by which KFD's ioctls and per-process files identify a GPU. Zero is unknown.
	GPUID uint32 `json:"gpu_id,omitzero"`
	// CPUs lists a CPU agent's logical CPUs in ascending order, if they are known.
	CPUs []int `json:"cpus,omitempty"`
	// Properties holds the node's KFD properties under the kernel's names.
	Properties  map[string]uint64 `json:"properties"`
	MemoryBanks []MemoryBank      `json:"mem_banks,omitempty"`
	Links       []Link            `json:"io_links,omitempty"`
	// PeerLinks are the indirect links, which pass through a CPU.
	PeerLinks []Link `json:"p2p_links,omitempty"`
}

// MemoryBank holds the KFD properties of one memory bank of an agent, such as "heap_type" and "size_in_bytes".
type MemoryBank map[string]uint64

// Link holds the KFD properties of a connection between two nodes,
// such as "type" (2 is PCIe, 11 is XGMI), "node_to" and "max_bandwidth".
type Link map[string]uint64
