# The tests check the row at each global label.
	.globl plt, realigned, indirect, popped, red_zone, unsupported

	.balign 16
plt:
	.cfi_startproc
	# CFA = rsp + 8 + ((rip & 15) >= 11) << 3
	.cfi_escape 0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22
	.skip 32
	.cfi_endproc

realigned:
	.cfi_startproc
	.cfi_escape 0x0f, 3, 0x76, 0x78, 0x06 # CFA = *(rbp - 8)
	.cfi_escape 0x10, 3, 2, 0x76, 0x70    # rbx is at rbp - 16
	nop
indirect:
	.cfi_escape 0x0f, 5, 0x77, 40, 0x06, 0x23, 8 # CFA = *(rsp + 40) + 8
	.cfi_register rbx, r9
	nop
unsupported:
	.cfi_escape 0x0f, 4, 0x77, 0, 0x06, 0x06 # CFA = **rsp
	.cfi_restore rbx
	nop
	.cfi_endproc

	.cfi_startproc
	push %rbx
	.cfi_adjust_cfa_offset 8
	.cfi_offset rbx, -16
	pop %rbx
	.cfi_adjust_cfa_offset -8
popped:
	ret
	.cfi_endproc

	.cfi_startproc
	mov %rbx, -8(%rsp)
	.cfi_offset rbx, -16
red_zone:
	ret
	.cfi_endproc
