package probe

// FunctionSet has a bit for each traced function, by its index in a [Call]. It is the type of functions in struct site.
type FunctionSet [len(Site{}.Functions)]uint8

// Add adds function to s.
func (s *FunctionSet) Add(function uint16) { s[function/8] |= 1 << (function % 8) }

// Contains reports whether function is in s.
func (s *FunctionSet) Contains(function uint16) bool { return s[function/8]&(1<<(function%8)) != 0 }

// NeedsSite reports whether site is an entry or an exit of a function in s.
func (s *FunctionSet) NeedsSite(site *Site) bool {
	if site.Flags&SiteExit == 0 {
		return s.Contains(site.Function)
	}
	for i, functionBits := range site.Functions {
		if s[i]&functionBits != 0 {
			return true
		}
	}
	return false
}
