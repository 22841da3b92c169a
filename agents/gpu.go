package agents

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// describeGPUs sets the names and the PCI device of the GPU agents in agentList, from the files under sysroot.
func describeGPUs(sysroot string, agentList List) {
	drmDirectory := filepath.Join(sysroot, "sys/class/drm")
	cards := readCards(drmDirectory)
	// AMD's packages install a newer list than the distribution's, so theirs is searched first.
	productTable := readText(sysroot, "opt/amdgpu/share/libdrm/amdgpu.ids") + "\n" + readText(sysroot, "usr/share/libdrm/amdgpu.ids")
	for i := range agentList {
		agent := &agentList[i]
		if agent.Type != GPU {
			continue
		}
		address := getNodeAddress(agent.Properties)
		if cards[address] == "" {
			address.location &^= functionMask // the PCI function does not exist, so these bits are a partition index
		}
		agent.PCIAddress, agent.Card = address.String(), cards[address]
		agent.Name = formatInstructionSet(agent.Properties["gfx_target_version"])
		agent.VendorName, agent.ProductName = "AMD", unknownName
		if agent.Card != "" {
			// The product_name file comes from the board's EEPROM, which only server cards have.
			device := filepath.Join(drmDirectory, agent.Card, "device")
			marketingName := findMarketingName(productTable, agent.DeviceID, readText(device, "revision"))
			agent.ProductName = cmp.Or(marketingName, readText(device, "product_name"), unknownName)
		}
	}
}

// readCards maps each PCI device that is bound to amdgpu to its first entry in drmDirectory.
func readCards(drmDirectory string) map[pciAddress]string {
	cards := make(map[pciAddress]string)
	entries, _ := os.ReadDir(drmDirectory)
	for _, entry := range entries {
		variables := strings.Fields(readText(drmDirectory, entry.Name(), "device/uevent"))
		if !slices.Contains(variables, "DRIVER=amdgpu") {
			continue
		}
		for _, variable := range variables {
			slot, isSlot := strings.CutPrefix(variable, "PCI_SLOT_NAME=")
			if address, err := parsePCIAddress(slot); isSlot && err == nil {
				cards[address] = cmp.Or(cards[address], entry.Name())
			}
		}
	}
	return cards
}

// formatInstructionSet converts a gfx_target_version such as 90010 to a name such as "gfx90a". Old kernels report no
// version.
func formatInstructionSet(version uint64) string {
	if version == 0 {
		return unknownName
	}
	return fmt.Sprintf("gfx%d%d%x", version/10000%100, version/100%100, version%100)
}

// findMarketingName returns the name for deviceID and revision in productTable, or "". productTable is the content of libdrm's
// amdgpu.ids, in which each line has a device id, a revision and a name.
func findMarketingName(productTable string, deviceID uint16, revision string) string {
	key := fmt.Sprintf("\n%04X,\t%s,\t", deviceID, strings.ToUpper(strings.TrimPrefix(revision, "0x")))
	_, afterKey, _ := strings.Cut(productTable, key)
	name, _, _ := strings.Cut(afterKey, "\n")
	return trimPadding(name)
}
