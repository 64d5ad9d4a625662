// Every kind of join and detach, with each error.

#include "cases.h"
#include <malloc.h>
#include <stdatomic.h>
#include <threads.h>
#include <time.h>

static struct timespec in(clockid_t clock, long milliseconds) {
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_nsec += milliseconds % 1000 * 1000000;
    time.tv_sec += milliseconds / 1000 + time.tv_nsec / 1000000000;
    time.tv_nsec %= 1000000000;
    return time;
}

static int has_passed(clockid_t clock, struct timespec time) {
    struct timespec now = in(clock, 0);
    return now.tv_sec != time.tv_sec ? now.tv_sec > time.tv_sec : now.tv_nsec >= time.tv_nsec;
}

CASE(time_limits) {
    void *result = NULL;
    pthread_t thread = start_waiting(NULL, 42);
    struct timespec real = in(CLOCK_REALTIME, 20), negative = {-1, 0};
    errno = 77;
    SHOW(pthread_tryjoin_np(thread, &result));
    SHOW(pthread_timedjoin_np(thread, &result, &real));
    SHOW(has_passed(CLOCK_REALTIME, real));
    struct timespec steady = in(CLOCK_MONOTONIC, 20);
    SHOW(pthread_clockjoin_np(thread, &result, CLOCK_MONOTONIC, &steady));
    SHOW(has_passed(CLOCK_MONOTONIC, steady));
    SHOW(pthread_timedjoin_np(thread, &result, &negative));
    SHOW(pthread_clockjoin_np(thread, &result, CLOCK_PROCESS_CPUTIME_ID, &steady));
    SHOW(errno), SHOW(result);
    sem_post(&go);
    steady = in(CLOCK_MONOTONIC, 100000);
    SHOW(pthread_clockjoin_np(thread, &result, CLOCK_MONOTONIC, &steady)), SHOW(result);
}

CASE(after_the_end) {
    void *result = NULL;
    struct timespec past = {0, 0}, impossible = {0, -1};
    pthread_t thread = start_waiting(NULL, 1);
    let_end();
    SHOW(pthread_tryjoin_np(thread, &result)), SHOW(result);
    thread = start_waiting(NULL, 2);
    let_end();
    SHOW(pthread_timedjoin_np(thread, &result, &past)), SHOW(result);
    thread = start_waiting(NULL, 3);
    let_end();
    SHOW(pthread_timedjoin_np(thread, &result, &impossible)), SHOW(result);
    thread = start_waiting(NULL, 4);
    let_end();
    SHOW(pthread_detach(thread));
}

static void *join_self(void *unused) {
    SHOW(pthread_join(pthread_self(), NULL));
    SHOW(pthread_tryjoin_np(pthread_self(), NULL));
    return NULL;
}

CASE(oneself) {
    join(start(join_self, NULL));
    join_self(NULL);
}

static void *join_other(void *thread) {
    sem_post(&ready);
    return (void *)join((pthread_t)thread);
}

CASE(a_cancelled_join_leaves_its_thread_joinable) {
    pthread_t thread = start_waiting(NULL, 5);
    for (int asleep = 0; asleep < 2; asleep++) {
        pthread_t joiner = start(join_other, (void *)thread);
        if (asleep) await(&ready), usleep(20000);
        pthread_cancel(joiner);
        SHOW(join(joiner));
        sem_trywait(&ready);
    }
    sem_post(&go);
    SHOW(join(thread));
}

static void *join_when_cancelled(void *thread) {
    pthread_cancel(pthread_self());
    return (void *)(intptr_t)pthread_join((pthread_t)thread, NULL);
}

CASE(a_pending_cancellation_and_an_ended_thread) {
    pthread_t thread = start_waiting(NULL, 0);
    let_end();
    SHOW(join(start(join_when_cancelled, (void *)thread)));
}

static void on_signal(int number) {}

CASE(a_signal_does_not_end_a_join) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    pthread_t joiner = start(join_other, (void *)start_waiting(NULL, 6));
    for (int i = 0; i < 10; i++) usleep(1000), pthread_kill(joiner, SIGUSR1);
    sem_post(&go);
    SHOW(join(joiner));
}

static atomic_int handled, is_storm_over;

static void count_signal(int number) { handled++; }

static void *storm(void *unused) {
    while (!is_storm_over) kill(getpid(), SIGUSR1), usleep(20);
    return NULL;
}

static int detach_error;

static void *detach_in_storm(void *unused) {
    sigset_t none;
    sigemptyset(&none);
    // It goes on once the signals have found it, and takes them to its end.
    sigsuspend(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    detach_error = pthread_detach(pthread_self());
    sem_post(&ready);
    return NULL;
}

CASE(signals_do_not_disturb_a_detach) {
    enum { ROUNDS = 120, STACK = 256 << 10 };
    sigset_t only;
    sigemptyset(&only), sigaddset(&only, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &only, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL);
    pthread_t sender = start(storm, NULL);
    int detached = 0, refused = 0;
    for (int i = 0; i < ROUNDS; i++) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setdetachstate(&attributes, i % 3 == 0);
        // Never freed: nothing tells when a detached thread has left its stack.
        if (i % 2) pthread_attr_setstack(&attributes, valloc(STACK), STACK);
        start_with(&attributes, detach_in_storm, NULL);
        await(&ready);
        detached += detach_error == 0, refused += detach_error == EINVAL;
    }
    is_storm_over = 1;
    join(sender);
    MUST(handled >= ROUNDS);
    SHOW(detached), SHOW(refused);
}

static pthread_t stored;

static void *sees_its_id(void *unused) { return (void *)(intptr_t)(stored == pthread_self()); }

CASE(the_id_is_stored_before_the_thread_runs) {
    int seen = 0;
    for (int i = 0; i < 100; i++) {
        stored = 0;
        MUST(pthread_create(&stored, NULL, sees_its_id, NULL) == 0);
        seen += join(stored);
    }
    SHOW(seen);
}

// The creator is held inside pthread_create by a signal that it gets once it has cloned.
static volatile int is_creating, caught;
static pthread_t creator;

static void hold_creator(int number) {
    caught += is_creating;
    await(&go);
}

static void *detach_early(void *unused) {
    pthread_kill(creator, SIGUSR1);
    MUST(pthread_detach(pthread_self()) == 0);
    sem_post(&go);
    return NULL;
}

static void *announce(void *unused) {
    pthread_kill(creator, SIGUSR1);
    stored = pthread_self();
    sem_post(&ready);
    return (void *)1;
}

static void *join_early(void *rounds) {
    for (int i = 0; i < (intptr_t)rounds; i++) {
        await(&ready);
        MUST(join(stored) == 1);
        sem_post(&go);
    }
    return NULL;
}

static void create_under_signals(void *(*routine)(void *), int rounds) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    // With the least claim on the one CPU, the creator often runs after its child.
    sched_setscheduler(0, SCHED_BATCH | SCHED_RESET_ON_FORK, &(struct sched_param){0});
    sigset_t none, only;
    sigemptyset(&none), sigemptyset(&only), sigaddset(&only, SIGUSR1);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = hold_creator}, NULL);
    creator = pthread_self();
    is_creating = 1;
    for (int i = 0; i < rounds; i++) {
        int before = caught;
        start(routine, NULL);
        pthread_sigmask(SIG_BLOCK, &only, NULL);
        while (caught == before) sigsuspend(&none);
        pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    }
    SHOW(caught);
}

CASE(detached_before_its_creator_returns) { create_under_signals(detach_early, 100); }

CASE(joined_before_its_creator_returns) {
    pthread_t joiner = start(join_early, (void *)100);
    create_under_signals(announce, 100);
    join(joiner);
}

static long mapped_megabytes(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    MUST(fscanf(file, "%ld", &pages) == 1);
    fclose(file);
    return pages * getpagesize() >> 20;
}

CASE(detached_threads_are_freed) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 << 20);
    long before = mapped_megabytes();
    for (int i = 0; i < 90; i++) {
        pthread_attr_setdetachstate(&attributes, i % 3 == 0);
        pthread_t thread = start_waiting(&attributes, 0);
        if (i % 3 == 1) pthread_detach(thread);
        let_end();
        if (i % 3 == 2) pthread_detach(thread);
    }
    // malloc's arenas take 128 MiB at most. A leak on any of the three paths would take 240.
    SHOW(mapped_megabytes() - before < 200);
}

static pthread_key_t key;
static int *(*dynamic_local)(void);

static void look_at_local(void *unused) {
    // Reuses the memory, if it has been freed.
    for (int size = 16; size < 1024; size += 16) memset(malloc(size), 0, size);
    SHOW(*dynamic_local());
    sem_post(&ready);
}

static void wait_then_look(void *unused) {
    sem_post(&ready);
    await(&go);
    look_at_local(NULL);
}

static void *set_local(void *unused) {
    *dynamic_local() = 1234;
    pthread_setspecific(key, &key);
    return NULL;
}

CASE(a_detach_during_destructors_leaves_thread_locals) {
    mallopt(M_PERTURB, 0x55);
    dynamic_local = dlsym(open_beside("standin_liblocal.so"), "local");
    pthread_key_create(&key, wait_then_look);
    pthread_t thread = start(set_local, NULL);
    await(&ready);
    int error = pthread_detach(thread);
    sem_post(&go);
    await(&ready);
    SHOW(error);
}

CASE(through_a_handle_on_libc) {
    void *libc = dlopen("libc.so.6", RTLD_NOW), *result;
    int (*own_join)(pthread_t, void **) = dlsym(libc, "pthread_join");
    int (*own_create)(pthread_t *, void *, void *(*)(void *), void *) = dlsym(libc, "pthread_create");
    pthread_t neighbour = start_waiting(NULL, 0), thread;
    for (int i = 0; i < 3; i++) {
        SHOW(own_join(start(echo, (void *)7), &result)), SHOW(result);
        MUST(own_create(&thread, NULL, echo, (void *)8) == 0);
        SHOW(join(thread));
    }
    // This walks glibc's lists.
    SHOW(setuid(getuid()));
    sem_post(&go);
    join(neighbour);
}

static int c11_echo(void *argument) { return (intptr_t)argument; }
static int c11_exit(void *argument) { thrd_exit((intptr_t)argument); }
static int c11_wait(void *unused) { return (intptr_t)wait_for_go(NULL); }

CASE(c11) {
    thrd_t thread;
    int result;
    SHOW(thrd_create(&thread, c11_echo, (void *)-3)), SHOW(thrd_join(thread, &result)), SHOW(result);
    SHOW(thrd_create(&thread, c11_echo, (void *)-4)), SHOW(join(thread));
    SHOW(thrd_create(&thread, c11_exit, (void *)-5)), SHOW(thrd_join(thread, &result)), SHOW(result);
    SHOW(thrd_create(&thread, c11_wait, NULL)), SHOW(thrd_detach(thread));
    SHOW(thrd_detach(thread)), SHOW(thrd_join(thread, NULL)), SHOW(thrd_join(thrd_current(), NULL));
}

CASE(an_impossible_time_before_1970) {
    SHOW(pthread_timedjoin_np(start_waiting(NULL, 0), NULL, &(struct timespec){-1, -1}));
}
