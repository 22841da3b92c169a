/* ranges LIBRARY OTHER_LIBRARY [COUNT] calls the ROCTx functions of the two libraries, which it loads before
 * "ready". The label of each logged call is the ranges that are open, innermost first and joined by "<".
 * With COUNT it makes that many marks after the push of a range and before its pop, pauses at "flooded", and
 * then makes one copy. */
#include "support/gpu.h"
#include "support/roctx.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { PAGE_BYTES = 4096 };

static struct roctx roctx, other_roctx;

/* It fills a page, so that nothing else makes that page resident. */
static const char nonresident_text[PAGE_BYTES] __attribute__((aligned(PAGE_BYTES))) = "not resident";

static void copy_in_ranges(const char *label)
{
	static char source[64], destination[64];
	struct call call = describe_copy(label, (struct endpoint){destination, "pageable"},
					 (struct endpoint){source, "pageable"}, sizeof source, H2H);
	MUST(LOG_CALL(&call, hipMemcpy, destination, source, sizeof source, H2H));
}

__attribute__((noipa)) static void consume_cpu_time(void)
{
	struct timespec start, now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	do
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < 300000000);
}

static void *stop_on_other_thread(void *range_id)
{
	copy_in_ranges("");
	roctx.stop_range((uint64_t)range_id);
	return NULL;
}

static void nest_ranges(void)
{
	char mutable_text[] = "step";
	roctx.push_range(mutable_text);
	strcpy(mutable_text, "load");
	roctx.push_range(mutable_text);
	copy_in_ranges("load<step");
	roctx.add_mark("loaded");
	roctx.pop_range();
	other_roctx.push_range("compute");
	consume_cpu_time();
	for (int i = 0; i < 10; i++)
		MUST(hipDeviceSynchronize());
	roctx.pop_range(); /* each library has its own stack */
	copy_in_ranges("compute");
	other_roctx.pop_range();
}

static void overlap_ranges(void)
{
	pthread_t thread;
	uint64_t request_id = roctx.start_range("request"), batch_id = other_roctx.start_range("batch");
	copy_in_ranges("batch<request");
	MUST(pthread_create(&thread, NULL, stop_on_other_thread, (void *)request_id));
	MUST(pthread_join(thread, NULL));
	copy_in_ranges("batch");
	other_roctx.stop_range(batch_id);
}

static void mark_unusual_texts(void)
{
	char long_text[1000] = "x";
	for (int i = 0; i < 400; i++)
		strcat(long_text, "\u00e9");
	roctx.add_mark(long_text);
	roctx.add_mark("<b>\"\xff\n");
	MUST(madvise((void *)nonresident_text, PAGE_BYTES, MADV_DONTNEED));
	roctx.add_mark(nonresident_text);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		exit_with_error("usage: ranges LIBRARY OTHER_LIBRARY [COUNT]");
	roctx = load_roctx(argv[1]);
	other_roctx = load_roctx(argv[2]);
	MUST(hipDeviceSynchronize());
	roctx.push_range("early");
	uint64_t early_id = roctx.start_range("early");
	pause_if_requested("ready");
	if (argc > 3) {
		roctx.push_range("flood");
		for (long i = atol(argv[3]); i > 0; i--)
			roctx.add_mark("flood");
		roctx.pop_range();
		pause_at("flooded");
		copy_in_ranges("");
	} else {
		nest_ranges();
		roctx.stop_range(early_id);
		roctx.pop_range();
		roctx.pop_range(); /* unbalanced */
		overlap_ranges();
		mark_unusual_texts();
		copy_in_ranges("");
		roctx.push_range("unfinished");
	}
	pause_if_requested("done");
}
