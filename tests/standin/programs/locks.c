// A collector stops threads by a signal, and one that it has stopped may hold any lock. So no other
// may wait for a lock while it blocks signals. Here a setuid holds glibc's lock on its list of threads.

#include "cases.h"

static sem_t stalled, answered;

// setuid waits for each thread's answer to signal 33, which this one holds back.
static void *stall_setuid(void *unused) {
    uint64_t signal = 1ul << 32, pending = 0;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &signal, NULL, sizeof signal);
    sem_post(&ready);
    while (!(pending & signal)) usleep(200), syscall(SYS_rt_sigpending, &pending, sizeof pending);
    sem_post(&ready);
    await(&stalled);
    syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &signal, NULL, sizeof signal);
    return NULL;
}

static void *call_setuid(void *unused) { return (void *)(intptr_t)setuid(getuid()); }

static void with_the_lock_held(void (*body)(void)) {
    sem_init(&stalled, 0, 0);
    pthread_t staller = start(stall_setuid, NULL);
    await(&ready);
    pthread_t caller = start(call_setuid, NULL);
    await(&ready);
    body();
    sem_post(&stalled);
    SHOW(join(caller)), join(staller);
}

CASE(a_thread_can_end) {
    pthread_t thread = start_waiting(NULL, 1);
    with_the_lock_held(let_end);
    SHOW(join(thread));
}

static pthread_t creator;

static void *create_on_go(void *result) {
    wait_for_go(NULL);
    return (void *)join(start(echo, result));
}

static void answer(int signal) { sem_post(&answered); }

// It has nothing else to wait for on its way.
static void signal_the_creator(void) {
    sem_post(&go);
    for (int i = 0; i < 20; i++) usleep(1000), pthread_kill(creator, SIGUSR1), await(&answered);
}

CASE(a_creator_that_waits_can_be_stopped) {
    sem_init(&answered, 0, 0);
    signal(SIGUSR1, answer);
    creator = start(create_on_go, (void *)2);
    await(&ready);
    with_the_lock_held(signal_the_creator);
    SHOW(join(creator));
}
