/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Operands: values in registers or memory, whose locations user space supplies. */
#pragma once

#include "kernel.h"

#define REGISTER_COUNT 16
#define REGISTER_SP 7

struct registers {
	__u64 value[REGISTER_COUNT]; /* in DWARF order */
};

static __always_inline void save_registers(struct registers *saved, const struct pt_regs *regs)
{
	saved->value[0] = regs->ax;
	saved->value[1] = regs->dx;
	saved->value[2] = regs->cx;
	saved->value[3] = regs->bx;
	saved->value[4] = regs->si;
	saved->value[5] = regs->di;
	saved->value[6] = regs->bp;
	saved->value[7] = regs->sp;
	saved->value[8] = regs->r8;
	saved->value[9] = regs->r9;
	saved->value[10] = regs->r10;
	saved->value[11] = regs->r11;
	saved->value[12] = regs->r12;
	saved->value[13] = regs->r13;
	saved->value[14] = regs->r14;
	saved->value[15] = regs->r15;
}

enum __attribute__((packed)) operand_kind {
	OPERAND_ABSENT,
	OPERAND_CONSTANT, /* offset */
	OPERAND_DIRECT,	  /* base + offset */
	OPERAND_INDIRECT, /* the memory at base + offset */
};

struct operand {
	enum operand_kind kind;
	__u8 base;
	bool is_narrow; /* 32 bits wide; the rest of its register or stack slot is undefined */
	__s32 offset;
};

/* The result of a failed read. No valid address, size or 32-bit value equals it. */
#define UNREADABLE (~0ULL)

/* Returns the 4 bytes at the user address if is_narrow, and otherwise the 8 bytes, or UNREADABLE. */
__noinline __u64 read_memory(__u64 address, bool is_narrow)
{
	__u64 value = 0;

	return bpf_probe_read_user(&value, is_narrow ? 4 : 8, (void *)address) ? UNREADABLE : value;
}

/* Returns the value of operand, 0 if it is absent, or UNREADABLE. */
static __always_inline __u64 read_operand(const struct operand *operand, const struct registers *registers)
{
	__u64 value = operand->offset;

	if (operand->kind >= OPERAND_DIRECT)
		value += registers->value[operand->base % REGISTER_COUNT];
	if (operand->kind == OPERAND_INDIRECT)
		return read_memory(value, operand->is_narrow);
	return operand->is_narrow ? (__u32)value : value;
}

/* The same as read_operand, but verified only once. It is for rare paths that read many operands. */
__noinline __u64 evaluate_operand(const struct operand *operand, const struct registers *registers)
{
	return operand && registers ? read_operand(operand, registers) : UNREADABLE;
}
