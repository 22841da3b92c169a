extern int imported(void);
extern int imported_variable;

int exported_variable[3] = {1, 2, 3};
__thread int per_thread;

int exported(void)
{
	return imported() + imported_variable;
}
