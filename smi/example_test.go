package smi_test

import (
	"fmt"
	"log"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/smi"
)

// The output depends on the machine. The example needs no privileges.
func Example() {
	agentList, err := agents.Discover("/")
	if err != nil {
		log.Fatal(err)
	}
	devices, err := smi.Devices("/", agentList)
	if err != nil {
		log.Fatal(err)
	}
	for _, device := range devices {
		var sample smi.Sample
		if err := device.Read(&sample); err != nil {
			log.Print(err)
		}
		for metric, value := range sample.All() {
			fmt.Println(device.PCIAddress, metric, value)
		}
		device.Close()
	}
}

func ExampleSample_Get() {
	var sample smi.Sample
	sample.Set(smi.GFXBusy, 0)
	fmt.Println(sample.Get(smi.GFXBusy))
	fmt.Println(sample.Get(smi.Power))
	// Output:
	// 0 true
	// 0 false
}
