package rocm

import "github.com/roctap/roctap/internal/probe"

// PayloadKind returns the kind of payload in the records of the function's calls.
func (f *Function) PayloadKind() probe.PayloadKind { return f.newPrototypeSite().PayloadKind }

// newPrototypeSite returns a site with the argument layout at the function's first instruction.
func (f *Function) newPrototypeSite() *probe.Site {
	var site probe.Site
	f.setArgumentLayout(&site, 0, 0)
	return &site
}
