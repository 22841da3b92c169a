package agents_test

import (
	"fmt"
	"log"

	"github.com/roctap/roctap/agents"
)

// The output depends on the machine. The example needs no privileges.
func ExampleDiscover() {
	agentList, err := agents.Discover("/")
	if err != nil {
		log.Fatal(err)
	}
	for _, gpu := range agentList.OfType(agents.GPU) {
		fmt.Println(gpu.GPUIndex, gpu.Name, gpu.PCIAddress)
	}
}

func ExampleList_SelectGPUs() {
	agentList := agents.List{
		{Type: agents.GPU, ID: 1, GPUIndex: 0, LogicalNodeTypeID: 0, PCIAddress: "0000:05:00.0"},
		{Type: agents.GPU, ID: 2, GPUIndex: 1, LogicalNodeTypeID: 1, PCIAddress: "0000:26:00.0"},
	}
	selected, err := agentList.SelectGPUs("0000:26:00.0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(selected[0].GPUIndex)
	// Output: 1
}
