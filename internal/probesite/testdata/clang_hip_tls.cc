// tls is defined in a separate file, so that clang_hip.cc must test for its initializer before each use.

#include "clang_hip.h"

volatile int initial_error;

thread_state::thread_state() : call_count(0), last_error(initial_error)
{
}

thread_local thread_state tls;
