// cxxpaths copies from call paths with C++ names. As in paths.c, a call's label is its call path, with each
// function name demangled but without parameters or return type.
#include "support/gpu.h"

#include <thread>

namespace engine
{
endpoint host, device;

template <typename Element> struct Tensor {
	size_t elements;

	[[gnu::noipa]] void to_device(const char *path) const
	{
		call record = describe_copy(path, device, host, elements * sizeof(Element), H2D);
		MUST(LOG_CALL(&record, hipMemcpy, device.address, host.address, record.bytes, H2D));
	}

	[[gnu::always_inline]] void stage(const char *path) const
	{
		to_device(path);
	}
};

namespace layers
{
struct Layer {
	virtual void forward() const = 0;
};

struct Attention : Layer {
	[[gnu::noipa]] void forward() const override
	{
		Tensor<float>{251}.to_device("main;engine::run;engine::layers::Attention::forward;engine::"
					     "Tensor<float>::to_device");
	}
};

template <int Width> struct Dense : Layer {
	[[gnu::noipa]] void forward() const override
	{
		Tensor<double>{Width}.stage("main;engine::run;engine::layers::Dense<257>::forward;engine::"
					    "Tensor<double>::stage;engine::Tensor<double>::to_device");
	}
};
} // namespace layers

[[gnu::noipa]] void run(const layers::Layer &layer)
{
	layer.forward();
}

struct Prefetcher {
	[[gnu::noipa]] void operator()() const
	{
		Tensor<char>{263}.to_device("engine::Prefetcher::operator();engine::Tensor<char>::to_device");
	}
};
} // namespace engine

int main()
{
	engine::host = allocate_buffer("pinned", 0, 1 << 16);
	engine::device = allocate_buffer("device", 0, 1 << 16);
	pause_if_requested("ready");
	for (int round = 0; round < 3; round++) {
		engine::run(engine::layers::Attention());
		engine::run(engine::layers::Dense<257>());
		std::thread(engine::Prefetcher()).join();
	}
	pause_if_requested("done");
}
