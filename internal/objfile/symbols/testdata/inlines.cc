// The tests depend on the line numbers in this file. They look up the address of each call to marker.
extern "C" void marker();
// clang-format off
namespace sample {
template <class T> struct Widget {
	[[gnu::always_inline]] void call_inner(T) { marker(); }
};

[[gnu::always_inline]] inline void call_middle(int count) {
	Widget<int>().call_inner(count);
}

[[gnu::noinline]] int call_outer(int count) {
	call_middle(count);
	return count + 1;
}
} // namespace sample

extern "C" {
[[gnu::noinline]] static int hidden(int count) {
	marker();
	return count * 3;
}

int __internal_name(int count) { return hidden(count) + 1; }
[[gnu::weak, gnu::alias("__internal_name")]] int public_name(int);

// The linker discards this function, so its debug information overlaps the start of the file.
[[gnu::visibility("hidden")]] void unused() { __asm__(".skip 8192"); }
}
