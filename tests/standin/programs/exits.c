// The ways out of a thread: pthread_exit, cancellation, cleanup handlers and key destructors.

#include <arpa/inet.h>
#include <resolv.h>

#include "cases.h"

static pthread_key_t keys[3];

static void say(void *text) { puts(text); }

static void *nested(void *how) {
    pthread_setspecific(keys[0], "destructor");
    pthread_cleanup_push(say, "outer handler");
    pthread_cleanup_push(say, "inner handler");
    if (how == NULL) pthread_exit((void *)9);
    if (how == (void *)2) pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    sem_post(&ready);
    while (how == (void *)1) pause();
    for (;;) {}
    pthread_cleanup_pop(0);
    pthread_cleanup_pop(0);
    return NULL;
}

CASE(exit_and_cancel) {
    pthread_key_create(&keys[0], say);
    SHOW(join(start(nested, NULL)));
    for (intptr_t how = 1; how <= 2; how++) {
        pthread_t thread = start(nested, (void *)how);
        await(&ready);
        pthread_cancel(thread);
        SHOW(join(thread));
    }
}

static void *sleep_for_ever(void *unused) {
    for (;;) pause();
    return NULL;
}

CASE(cancelled_at_birth) {
    int cancelled = 0;
    for (int i = 0; i < 100; i++) {
        pthread_t thread = start(sleep_for_ever, NULL);
        pthread_cancel(thread);
        cancelled += (void *)join(thread) == PTHREAD_CANCELED;
    }
    SHOW(cancelled);
}

static void *create_when_cancelled(void *unused) {
    pthread_cancel(pthread_self());
    pthread_t threads[12];
    void *result;
    for (int i = 0; i < 12; i++) threads[i] = start(echo, NULL);
    // Enough stacks that the cache has to think about keeping them.
    for (int i = 0; i < 12; i++) {
        while (pthread_tryjoin_np(threads[i], &result) != 0) sched_yield();
    }
    pthread_detach(start(echo, NULL));
    return (void *)1;
}

CASE(create_tryjoin_and_detach_are_not_cancellation_points) {
    SHOW(join(start(create_when_cancelled, NULL)));
}

static void exit_again(void *result) { pthread_exit(result); }

static void cancel_self(void *unused) {
    pthread_cancel(pthread_self());
    pthread_testcancel();
}

static void *set_keys(void *unused) {
    pthread_setspecific(keys[0], (void *)11);
    pthread_setspecific(keys[1], "a later destructor");
    return (void *)10;
}

CASE(a_destructor_exits) {
    pthread_key_create(&keys[0], exit_again);
    pthread_key_create(&keys[1], say);
    SHOW(join(start(set_keys, NULL)));
}

CASE(a_destructor_is_cancelled) {
    pthread_key_create(&keys[0], cancel_self);
    pthread_key_create(&keys[1], say);
    SHOW(join(start(set_keys, NULL)));
}

static void look_at_neighbours(void *unused) {
    SHOW(pthread_getspecific(keys[0])), SHOW(pthread_getspecific(keys[1])), SHOW(pthread_getspecific(keys[2]));
    pthread_setspecific(keys[1], (void *)2);
}

static void *set_three(void *unused) {
    for (intptr_t i = 0; i < 3; i++) pthread_setspecific(keys[i], (void *)(i + 1));
    return NULL;
}

CASE(keys_are_cleared_in_order_for_four_rounds) {
    for (int i = 0; i < 3; i++) pthread_key_create(&keys[i], i == 1 ? look_at_neighbours : NULL);
    join(start(set_three, NULL));
}

static void say_exit(void) { puts("atexit"); }

static void *outlive_main(void *main_thread) {
    SHOW(join((pthread_t)main_thread));
    SHOW(join(start(echo, (void *)13)));
    return (void *)14;
}

CASE(the_main_thread_exits_first) {
    atexit(say_exit);
    start(outlive_main, (void *)pthread_self());
    pthread_exit((void *)12);
}

CASE(the_main_thread_exits_last) {
    atexit(say_exit);
    SHOW(join(start(echo, NULL)));
    pthread_exit(NULL);
}

static void *exit_process(void *unused) { exit(3); }

CASE(a_thread_ends_the_process) {
    atexit(say_exit);
    join(start(exit_process, NULL));
}

static void *exit_by_system_call(void *unused) { return (void *)syscall(SYS_exit, 0); }

CASE(a_thread_makes_the_exit_call_itself) {
    SHOW(join(start(exit_by_system_call, NULL)));
    SHOW(join(start(echo, (void *)15)));
}

CASE(an_ended_thread_can_be_signalled_and_cancelled) {
    pthread_t thread = start_waiting(NULL, 16);
    let_end();
    SHOW(pthread_kill(thread, 0)), SHOW(pthread_kill(thread, SIGTERM)), SHOW(pthread_cancel(thread));
    SHOW(join(thread));
}

static pthread_mutex_t mutex;

static void *lock(void *unused) { return (void *)(intptr_t)pthread_mutex_lock(&mutex); }

CASE(a_robust_mutex_is_released) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &attributes);
    SHOW(join(start(lock, NULL)));
    SHOW(pthread_mutex_trylock(&mutex));
}

// The cancellation acts inside the lookup, before anything is sent.
static void *look_up_cancelled(void *resolver) {
    res_state own = resolver;
    unsigned char answer[512];
    MUST(res_ninit(own) == 0);
    own->nscount = 1;
    own->nsaddr_list[0] = (struct sockaddr_in){AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}};
    pthread_cancel(pthread_self());
    res_nquery(own, "a.test", C_IN, T_A, answer, sizeof answer);
    return NULL;
}

static void *make_a_query(void *unused) {
    unsigned char query[512];
    return (void *)(intptr_t)res_mkquery(QUERY, "a.test", C_IN, T_A, NULL, 0, NULL, query, sizeof query);
}

CASE(a_cancelled_lookup_is_not_the_next_threads) {
    static struct __res_state resolver;
    SHOW(join(start(look_up_cancelled, &resolver)));
    SHOW(join(start(make_a_query, NULL)));
}
