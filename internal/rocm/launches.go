package rocm

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// newDoorbellFunction returns the row of the function with which a runtime submits packets to an AQL queue. A probe there
// sees every launch function, and identifies the packet, which a launch function's arguments do not.
func newDoorbellFunction() Function {
	return Function{Name: "hsa_signal_store_screlease", Role: event.RoleLaunch, parameters: []parameter{doorbellStore}}
}

// doorbellStore is a signal and a value, which for a doorbell is a packet index.
func doorbellStore(p *prototype) {
	p.site.PayloadKind = probe.PayloadDoorbell
	p.site.Doorbell.Signal, p.site.Doorbell.PacketIndex = p.takeArgument(), p.takeArgument()
}
