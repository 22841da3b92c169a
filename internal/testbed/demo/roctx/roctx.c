/* Replaces libroctx64, which Debian 12 does not package. Like that library, it only counts the open ranges.
 */

static _Thread_local int depth;

int roctxRangePushA(const char *text)
{
	return depth++;
}

int roctxRangePop(void)
{
	return depth ? --depth : -1;
}
