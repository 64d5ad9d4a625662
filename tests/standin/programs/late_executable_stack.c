// A program whose stacks are not executable until it loads a library that needs that.

#include "cases.h"
#include "executable_stack.h"

static void *(*run_code)(void *);

static void *wait_then_run_code(void *result) {
    wait_for_go(NULL);
    return run_code(result);
}

CASE(not_before) {
    int status;
    join(start(echo, NULL));
    if (fork() == 0) join(start(run_code_on_the_stack, NULL)), _exit(0);
    wait(&status);
    SHOW(WTERMSIG(status));
}

CASE(on_running_cached_and_new_stacks) {
    pthread_t running = start(wait_then_run_code, (void *)1);
    await(&ready);
    join(start(echo, NULL));
    // From 2.41, glibc refuses such a library.
    void *library = open_beside("standin_libexecutable_stack.so");
    SHOW(library != NULL);
    MUST(library != NULL || glibc_minor() >= 41);
    run_code = library ? dlsym(library, "run_code") : echo;
    pthread_t cached = start(run_code, (void *)2), fresh = start(run_code, (void *)3);
    sem_post(&go);
    SHOW(join(running)), SHOW(join(cached)), SHOW(join(fresh));
}
