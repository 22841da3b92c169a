# Functions that the installed compilers do not emit, and whose naive analysis gives unsafe probe sites.

.macro begin_function name
	.globl \name
	.type \name, @function
\name:
	.cfi_startproc
.endm

	.text

# The byte after the first ret is not a valid instruction, so the second ret is not a verified boundary.
begin_function undecodable
	test %edi, %edi
	jne 1f
	xor %eax, %eax
	ret
	.byte 0x06
1:	ret
	.cfi_endproc

# The data decodes as an instruction that overlaps the mov, whose immediate then decodes as ret.
begin_function data_in_code
	jmp 1f
	.byte 0x05, 0x00, 0x00, 0x00
1:	mov $0xc3c3c3c3, %eax
	ret
	.cfi_endproc

begin_function loops_to_start
	sub $1, %edi
	jne loops_to_start_local
	ret
	.set loops_to_start_local, loops_to_start
	.hidden loops_to_start_local
	.cfi_endproc

begin_function loops_to_branch
	xor %eax, %eax
1:	jne 1b
	ret
	.cfi_endproc

begin_function only_returns
	ret
	.cfi_endproc

begin_function starts_with_lock_prefix
	lock incl (%rdi)
	ret
	.cfi_endproc

begin_function jumps_indirectly
	jmp *%rdi
	.cfi_endproc

begin_function calls_first
	sub $8, %rsp
	.cfi_def_cfa_offset 16
	call only_returns@PLT
	add $8, %rsp
	.cfi_def_cfa_offset 8
	ret
	.cfi_endproc

	.globl lacks_frame_information
	.type lacks_frame_information, @function
lacks_frame_information:
	push %rbx
	pop %rbx
	ret

	.section .note.GNU-stack, "", @progbits
