/* A library that calls back from a function named by the macro NAME. */
#define STRINGIFY(name) #name
#define EXPAND_AND_STRINGIFY(name) STRINGIFY(name)

__attribute__((noipa)) static void NAME(void (*copy)(const char *label))
{
	copy(EXPAND_AND_STRINGIFY(NAME));
}

void run_plugin(void (*copy)(const char *label))
{
	NAME(copy);
}
