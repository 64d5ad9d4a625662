// A thread-local that the loader allocates on first use.

static __thread int values[1024];

int *local(void) { return &values[100]; }
