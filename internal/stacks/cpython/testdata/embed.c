// A program that loads its interpreter from libpython: linked, or through dlopen if LIBRARY names it.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

int Py_BytesMain(int argc, char **argv);
extern volatile long PyCode_Type[];

int main(int argc, char **argv)
{
	// Forces the interpreter's pthread key outside the thread's first block of keys.
	for (int i = 0; i < 40; i++)
		pthread_key_create(&(pthread_key_t){0}, 0);
#ifdef LIBRARY
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL);
	if (!library) {
		fprintf(stderr, "dlopen: %s\n", dlerror());
		return 1;
	}
	return ((typeof(&Py_BytesMain))dlsym(library, "Py_BytesMain"))(argc, argv);
#else
	// Forces a copy relocation of PyCode_Type into the program.
	(void)PyCode_Type[0];
	return Py_BytesMain(argc, argv);
#endif
}
