// A thread-local pointer with the getter of CPython 3.15. STORAGE sets its linkage, and PADDING the size of
// the TLS block, which determines whether dlopen can allocate the block in static TLS.
__thread char padding[PADDING] = {1};
STORAGE __thread void *other_variable, *variable;

void *PyGILState_GetThisThreadState(void)
{
	return variable;
}

// Accesses two variables, so that the compiler selects the local-dynamic model.
void set_variable(void *value)
{
	other_variable = (char *)other_variable + 1;
	variable = value;
}
