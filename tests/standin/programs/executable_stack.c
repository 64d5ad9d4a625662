// A program that is linked to need an executable stack.

#include "cases.h"
#include "executable_stack.h"

static void *go_deep_first(void *result) {
    volatile char frame[100000] = {1};
    return (char *)run_code_on_the_stack(result) + frame[1];
}

CASE(on_new_and_on_cached_stacks) {
    for (intptr_t i = 0; i < 4; i++) SHOW(join(start(i % 2 ? go_deep_first : run_code_on_the_stack, (void *)i)));
}
