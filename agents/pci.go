package agents

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// pciAddress is a PCI address in KFD's encoding.
type pciAddress struct {
	domain   uint64
	location uint64 // 8 bits of bus, 5 of device, 3 of function
}

const functionMask = 7

var pciAddressPattern = regexp.MustCompile(`^(?:([[:xdigit:]]{1,8}):)?([[:xdigit:]]{1,2}):([01]?[[:xdigit:]])(?:\.([0-7]))?$`)

func parsePCIAddress(text string) (pciAddress, error) {
	match := pciAddressPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return pciAddress{}, fmt.Errorf("%.40q is not a PCI address such as 0000:c1:00.0", text)
	}
	parseGroup := func(i int) uint64 {
		n, _ := strconv.ParseUint(match[i], 16, 32) // fails only for an omitted part, which means zero
		return n
	}
	return pciAddress{domain: parseGroup(1), location: parseGroup(2)<<8 | parseGroup(3)<<3 | parseGroup(4)}, nil
}

// getNodeAddress returns the address in a node's properties. For a partition, the function bits hold its index.
func getNodeAddress(properties map[string]uint64) pciAddress {
	return pciAddress{domain: properties["domain"], location: properties["location_id"]}
}

func (a pciAddress) String() string {
	return fmt.Sprintf("%04x:%02x:%02x.%d", a.domain, a.location>>8, a.location>>3&31, a.location&functionMask)
}
