# Functions for which the tests construct synthetic stacks.
	.macro begin_function name
	.globl \name
	.type \name, @function
\name:
	.endm

	begin_function recurse
	.cfi_startproc
	call recurse
	ret
	.cfi_endproc

	begin_function root
	.cfi_startproc
	.cfi_undefined rip
	call recurse
	hlt
	.cfi_endproc

	begin_function uses_frame_pointer
	.cfi_startproc
	.cfi_def_cfa rbp, 16
	.cfi_offset rbp, -16
	call recurse
	ret
	.cfi_endproc

	begin_function multiplies_cfa
	.cfi_startproc
	.cfi_escape 0x0f, 5, 0x77, 8, 0x70, 0, 0x1e # CFA = (rsp + 8) * rax
	ret
	.cfi_endproc

	begin_function no_cfi
	ret
