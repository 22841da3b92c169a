// Gives each of QEMU's two CPUs three P-states, so that acpi-cpufreq loads and the kernel's real
// frequency tracepoints fire. The control port is the scratch register of the second UART.
DefinitionBlock ("", "SSDT", 2, "ROCTAP", "PSTATES", 1)
{
	Name (\PORT, Package () {
		ResourceTemplate () { Register (SystemIO, 8, 0, 0x2FF) }, // control
		ResourceTemplate () { Register (SystemIO, 8, 0, 0x2FF) }  // status
	})
	Name (\FREQ, Package () {
		// MHz, mW, transition and bus latency in microseconds, control and status value
		Package () { 3000, 30000, 10, 10, 0, 0 },
		Package () { 2000, 20000, 10, 10, 1, 1 },
		Package () { 1000, 10000, 10, 10, 2, 2 }
	})

	External (\_SB.CPUS.C000, ProcessorObj)
	Scope (\_SB.CPUS.C000)
	{
		Method (_PCT) { Return (\PORT) }
		Method (_PSS) { Return (\FREQ) }
		Name (_PPC, 0)
	}

	External (\_SB.CPUS.C001, ProcessorObj)
	Scope (\_SB.CPUS.C001)
	{
		Method (_PCT) { Return (\PORT) }
		Method (_PSS) { Return (\FREQ) }
		Name (_PPC, 0)
	}
}
