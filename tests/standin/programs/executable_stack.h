// Runs a return instruction that lies on the stack, as the trampoline of a nested function does.
static void *run_code_on_the_stack(void *result) {
#ifdef __x86_64__
    volatile unsigned code = 0xc3;
#else
    volatile unsigned code = 0xd65f03c0;
#endif
    __builtin___clear_cache((char *)&code, (char *)(&code + 1));
    ((void (*)(void))&code)();
    return result;
}
