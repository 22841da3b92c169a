/* A library that adds one frame to the stack. */
void call_back(void (*function)(void))
{
	function();
}
