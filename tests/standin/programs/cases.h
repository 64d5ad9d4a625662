// A program of cases. Each prints what it observes, which must be the same with and without the
// stand-in. With no argument the program lists its cases; with a name it runs that one.

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define HELPER static __attribute__((unused))
#define SHOW(value) printf("%s = %ld\n", #value, (long)(value))
#define MUST(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), _exit(99)))

static struct {
    const char *name;
    void (*run)(void);
} cases[64];
static int case_count;

#define CASE(title)                                              \
    static void title(void);                                     \
    __attribute__((constructor)) static void add_##title(void) { \
        cases[case_count].name = #title;                         \
        cases[case_count++].run = title;                         \
    }                                                            \
    static void title(void)

// A thread posts `ready`, and the main thread `go`.
static sem_t ready, go;
static volatile pid_t last_tid;

HELPER void await(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) {}
}

HELPER pthread_t start_with(const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
    pthread_t thread;
    MUST(pthread_create(&thread, attributes, routine, argument) == 0);
    return thread;
}

HELPER pthread_t start(void *(*routine)(void *), void *argument) {
    return start_with(NULL, routine, argument);
}

HELPER intptr_t join(pthread_t thread) {
    void *result;
    MUST(pthread_join(thread, &result) == 0);
    return (intptr_t)result;
}

HELPER void *echo(void *argument) { return argument; }

HELPER void *wait_for_go(void *argument) {
    last_tid = gettid();
    sem_post(&ready);
    await(&go);
    return argument;
}

// A thread that runs, and returns `result` after a post to `go`.
HELPER pthread_t start_waiting(const pthread_attr_t *attributes, intptr_t result) {
    pthread_t thread = start_with(attributes, wait_for_go, (void *)result);
    await(&ready);
    return thread;
}

// Lets that thread go, and waits until the kernel no longer has it.
HELPER void let_end(void) {
    sem_post(&go);
    while (syscall(SYS_tgkill, getpid(), last_tid, 0) == 0) usleep(200);
}

HELPER int detach_state(pthread_t thread) {
    pthread_attr_t attributes;
    int state;
    MUST(pthread_getattr_np(thread, &attributes) == 0);
    pthread_attr_getdetachstate(&attributes, &state);
    pthread_attr_destroy(&attributes);
    return state;
}

HELPER int glibc_minor(void) {
    char version[32];
    confstr(_CS_GNU_LIBC_VERSION, version, sizeof version);
    return atoi(version + strlen("glibc 2."));
}

// Opens a library that was built beside the program.
HELPER void *open_beside(const char *name) {
    char path[4096] = "";
    MUST(readlink("/proc/self/exe", path, 4000) > 0);
    strcpy(strrchr(path, '/') + 1, name);
    return dlopen(path, RTLD_NOW);
}

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IONBF, 0);
    sem_init(&ready, 0, 0);
    sem_init(&go, 0, 0);
    for (int i = 0; i < case_count; i++) {
        if (count == 1) {
            puts(cases[i].name);
        } else if (strcmp(arguments[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return count != 1;
}
