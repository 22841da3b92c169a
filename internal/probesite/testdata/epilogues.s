# Epilogues that the installed compilers do not emit. The first argument selects the path.

	.macro begin_function name
	.globl \name
	.type \name, @function
\name:
	.cfi_startproc
	push %rbp
	.cfi_def_cfa_offset 16
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
	sub $0x30, %rsp
	.endm

	.macro end_function name
	.cfi_endproc
	.size \name, . - \name
	.endm

	.text
get_status:
	.cfi_startproc
	lea 40(%rdi), %eax
	ret
	.cfi_endproc

# GCC 16, in Debian's ROCm 7.2.4: the stack protector's branch leads to shrink-wrapped stores before the call.
	begin_function shrink_wrapped
	mov %rbx, -0x28(%rbp)
	mov %fs:0x28, %rax
	mov %rax, -0x30(%rbp)
	call get_status
	mov %eax, %ebx
	mov -0x30(%rbp), %rdx
	sub %fs:0x28, %rdx
	jne 1f
	mov %ebx, %eax
	mov -0x28(%rbp), %rbx
	leave
	ret
1:	mov %r13, -0x18(%rbp)
	mov %r14, -0x10(%rbp)
	call __stack_chk_fail@PLT
	end_function shrink_wrapped

# The first argument is loaded into the flags register. Each successor of the conditional jump returns a different
# status.
	.macro load_flags
	call get_status
	push %rdi
	popf
	.endm

	.irp condition, o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g
	begin_function returns_if_\condition
	load_flags
	j\condition 1f
	xor %edi, %edi
	call get_status
	xor %eax, %eax
	jmp 1f
1:	leave
	ret
	end_function returns_if_\condition

	begin_function returns_unless_\condition
	load_flags
	{disp32} j\condition 2f
1:	leave
	ret
2:	xor %edi, %edi
	call get_status
	xor %eax, %eax
	jmp 1b
	end_function returns_unless_\condition
	.endr

	.section .note.GNU-stack, "", @progbits
