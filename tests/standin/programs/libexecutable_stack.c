// A library that is linked to need an executable stack.

#include "executable_stack.h"

void *run_code(void *result) { return run_code_on_the_stack(result); }
