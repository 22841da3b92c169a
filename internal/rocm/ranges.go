package rocm

import "github.com/roctap/roctap/internal/probe"

// listRangeFunctions returns the rows of ROCTx. Probes are attached in this order, so a range whose start is recorded
// also has its end recorded.
func listRangeFunctions() []Function {
	return []Function{
		newStateCall("roctxRangePop", PopsRange, noRangeArgument),
		newStateCall("roctxRangeStop", StopsRange, rangeID),
		newStateCall("roctxRangePushA", PushesRange, rangeText),
		newStateCall("roctxRangeStartA", StartsRange, rangeText),
		newStateCall("roctxMarkA", AddsMark, rangeText),
	}
}

func noRangeArgument(p *prototype) { p.site.PayloadKind = probe.PayloadRange }

func rangeText(p *prototype) {
	p.site.PayloadKind, p.site.Range.Text = probe.PayloadRange, p.takeArgument()
}

func rangeID(p *prototype) {
	p.site.PayloadKind, p.site.Range.Id = probe.PayloadRange, p.takeArgument()
}
