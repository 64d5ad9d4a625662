// However a thread ends, and whoever joins it, its stack is freed.

#include "cases.h"
#include <sys/mman.h>

#define THREADS 60

static long mapped_mib(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    MUST(file && fscanf(file, "%ld", &pages) == 1);
    fclose(file);
    return pages * getpagesize() >> 20;
}

// As a library finds it that looks past any wrapper.
static void *glibcs(const char *name) { return dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), name); }

static pthread_attr_t large;

static void repeat(void (*life)(void)) {
    pthread_attr_init(&large);
    pthread_attr_setstacksize(&large, (8 << 20) + 1000);
    long before = mapped_mib();
    for (int i = 0; i < THREADS; i++) life();
    // Room for one arena, and for the caches.
    SHOW(mapped_mib() - before < 200);
    MUST(setuid(getuid()) == 0);
}

static void *exit_call(void *unused) {
    wait_for_go(NULL);
    return (void *)syscall(SYS_exit, 0);
}

static void end_by_exit_call(void) {
    pthread_t thread = start_with(&large, exit_call, NULL);
    await(&ready), sem_post(&go);
    join(thread);
}

static void join_by_glibc(void) {
    void *result;
    pthread_t thread = start_with(&large, echo, &result);
    MUST(((typeof(pthread_join) *)glibcs("pthread_join"))(thread, &result) == 0 && result == &result);
}

static void detach_by_glibc(pthread_t thread) { MUST(((typeof(pthread_detach) *)glibcs("pthread_detach"))(thread) == 0); }

static void detach_early(void) {
    pthread_t thread = start_waiting(&large, 0);
    detach_by_glibc(thread);
    MUST(pthread_join(thread, NULL) == EINVAL);
    let_end();
}

static void detach_late(void) {
    pthread_t thread = start_waiting(&large, 0);
    let_end();
    detach_by_glibc(thread);
}

CASE(the_exit_call) { repeat(end_by_exit_call); }
CASE(glibcs_join) { repeat(join_by_glibc); }
CASE(glibcs_detach_before_the_end) { repeat(detach_early); }
CASE(glibcs_detach_after_the_end) { repeat(detach_late); }

static __thread int local = 7;

static void notified(union sigval unused) {
    MUST(local++ == 7 && pthread_join(pthread_self(), NULL) != 0);
    sem_post(&ready);
}

static void *spoil_local(void *unused) { return local = 0, NULL; }

// glibc makes a timer's threads itself, and here does so on stacks that were ours.
CASE(glibc_can_reuse_what_it_has_joined) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = notified};
    MUST(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    for (int i = 0; i < 5; i++) {
        SHOW(((typeof(pthread_join) *)glibcs("pthread_join"))(start(spoil_local, NULL), NULL));
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
        await(&ready);
    }
}

// The memory is the program's again as soon as the thread is gone.
CASE(a_detached_thread_leaves_a_supplied_stack_alone) {
    const size_t size = 1 << 20;
    for (int when = 0; when < 3; when++) {
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pthread_attr_init(&large);
        pthread_attr_setstack(&large, memory, size);
        if (when == 0) pthread_attr_setdetachstate(&large, PTHREAD_CREATE_DETACHED);
        pthread_t thread = start_waiting(&large, 0);
        if (when == 1) SHOW(pthread_detach(thread));
        let_end();
        if (when == 2) SHOW(pthread_detach(thread));
        mprotect(memory, size, PROT_NONE);
        SHOW(join(start(echo, NULL)) + setuid(getuid()));
    }
}

static pthread_barrier_t all;

static void *meet(void *unused) { return pthread_barrier_wait(&all), NULL; }

// A later limit, mlockall or fork pays for all that stays mapped.
CASE(a_burst_leaves_40_mib) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&all, NULL, THREADS);
    long before = mapped_mib();
    for (int i = 0; i < THREADS; i++) threads[i] = start(meet, NULL);
    for (int i = 0; i < THREADS; i++) join(threads[i]);
    SHOW(mapped_mib() - before <= 41);
}

// Freeing the stacks of others must not give a thread a malloc arena.
CASE(a_burst_of_detached_threads_makes_no_arena) {
    long before = mapped_mib();
    for (int i = 0; i < THREADS; i++) {
        pthread_attr_init(&large);
        pthread_attr_setdetachstate(&large, PTHREAD_CREATE_DETACHED);
        start_waiting(&large, 0);
    }
    for (int i = 0; i < THREADS; i++) sem_post(&go), usleep(1000);
    // Until the last ones have passed their stacks on.
    while (mapped_mib() - before > 60) usleep(1000), join(start(echo, NULL));
    puts("level");
}
