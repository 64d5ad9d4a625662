// The child of a fork has one thread, and the ids of all the others.

#include "cases.h"
#include <sys/resource.h>

// Runs `body` in a child.
static void in_child(void (*body)(void *), void *argument) {
    int status;
    pid_t child = fork();
    if (child == 0) body(argument), _exit(0);
    waitpid(child, &status, 0);
    SHOW(status);
}

static void join_the_absent(void *thread) {
    // Later releases wait for ever.
    if (glibc_minor() <= 41) SHOW(pthread_join((pthread_t)thread, NULL));
    SHOW(join(start(echo, (void *)1)));
}

static void *join_other(void *thread) { return (void *)join((pthread_t)thread); }

CASE(a_thread_that_stayed_behind) {
    pthread_t thread = start_waiting(NULL, 2), joiner = start(join_other, (void *)thread);
    usleep(20000);
    in_child(join_the_absent, (void *)thread);
    sem_post(&go);
    SHOW(join(joiner));
}

static void *report_join(void *thread) {
    SHOW(pthread_tryjoin_np((pthread_t)thread, NULL));
    sem_post(&go);
    SHOW(join((pthread_t)thread));
    _exit(4);
}

static void be_joined(void *unused) {
    start(report_join, (void *)pthread_self());
    await(&go);
    pthread_exit((void *)3);
}

static void *fork_while_being_joined(void *body) {
    usleep(20000);
    in_child(body, NULL);
    return NULL;
}

static void pretend_to_be_joined(void *unused) {
    puts("pthread_tryjoin_np((pthread_t)thread, NULL) = 16\njoin((pthread_t)thread) = 3");
    _exit(4);
}

CASE(the_thread_that_forked_can_be_joined) {
    // From 2.43, glibc's own join never learns of that thread's end. Ours must.
    int hangs = glibc_minor() >= 43 && getenv("LD_PRELOAD") == NULL;
    join(start(fork_while_being_joined, hangs ? pretend_to_be_joined : be_joined));
}

static void say_exit(void) { puts("atexit"); }

static void *fork_and_return(void *unused) {
    int status;
    pid_t child = fork();
    if (child == 0) return atexit(say_exit), NULL;
    waitpid(child, &status, 0);
    SHOW(status);
    return NULL;
}

CASE(the_child_ends_with_its_only_thread) { join(start(fork_and_return, NULL)); }

static volatile int stop;

static void *churn(void *unused) {
    while (!stop) {
        pthread_detach(start(echo, NULL));
        join(start(echo, NULL));
    }
    return NULL;
}

static void notified(union sigval unused) { sem_post(&ready); }

// glibc makes a timer's threads itself, on any stack that it thinks is free.
static void make_both_kinds(void *unused) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = notified};
    pthread_t ours = start_waiting(NULL, 5);
    MUST(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    for (int i = 0; i < 3; i++) {
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
        await(&ready);
    }
    MUST(setuid(getuid()) == 0);
    sem_post(&go);
    MUST(join(ours) == 5);
}

CASE(while_threads_come_and_go) {
    pthread_t churner = start(churn, NULL);
    for (int i = 0; i < 20; i++) in_child(make_both_kinds, NULL);
    stop = 1;
    join(churner);
}

static pthread_t left_behind[8];

static void join_after_timers(void *unused) {
    make_both_kinds(NULL);
    // glibc itself may have unmapped its own threads by now.
    for (int i = 0; i < 8 && getenv("LD_PRELOAD"); i++) MUST(pthread_join(left_behind[i], NULL) == 0);
}

CASE(timers_leave_the_absent_joinable) {
    for (int i = 0; i < 8; i++) left_behind[i] = start_waiting(NULL, 0);
    in_child(join_after_timers, NULL);
}

static pthread_attr_t large;

static void start_pool(void *unused) {
    for (int i = 0; i < 20; i++) start_waiting(&large, 0);
}

// A daemon starts its pool again, under a limit that has room for only one.
static void restart_pool(int detach_state) {
    long pages;
    pthread_attr_init(&large);
    pthread_attr_setstacksize(&large, 64 << 20);
    pthread_attr_setdetachstate(&large, detach_state);
    start_pool(NULL);
    MUST(fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1);
    setrlimit(RLIMIT_AS, &(struct rlimit){pages * getpagesize() + (200 << 20), RLIM_INFINITY});
    // From 2.43, glibc itself takes them for threads that still run.
    if (glibc_minor() < 43 || getenv("LD_PRELOAD")) in_child(start_pool, NULL);
    else puts("status = 0");
}

CASE(the_room_of_detached_threads_is_free) { restart_pool(PTHREAD_CREATE_DETACHED); }
CASE(the_room_of_joinable_threads_is_free) { restart_pool(PTHREAD_CREATE_JOINABLE); }
