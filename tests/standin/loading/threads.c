// Uses each function that even glibc 2.17 has, and unwinds through a join. It makes 6 threads.

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static pthread_t start(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, routine, argument) != 0) _exit(3);
    return thread;
}

// The joiner prints it, so that the order of the lines does not depend on which thread is faster.
static void *said;
static void say(void *text) { said = text; }
static void *echo(void *argument) { return argument; }

static void *stay(void *unused) {
    for (;;) pause();
}

// With -fexceptions, only unwinding runs the handler.
static void *leave(void *other) {
    pthread_cleanup_push(say, "cleaned up");
    if (!other) pthread_exit((void *)2);
    pthread_join(*(pthread_t *)other, NULL);
    pthread_cleanup_pop(0);
    return NULL;
}

static void join(pthread_t thread) {
    void *result = NULL;
    int error = pthread_join(thread, &result);
    if (said) puts(said);
    said = NULL;
    printf("join: %d, %ld\n", error, (long)result);
}

int main(void) {
    errno = EDOM;
    pthread_t staying = start(stay, NULL);
    printf("errno %d\n", errno);
    join(start(echo, (void *)1));
    join(start(leave, NULL));
    pthread_t joining = start(leave, &staying);
    pthread_cancel(joining);
    join(joining);
    printf("tryjoin: %d\n", pthread_tryjoin_np(staying, NULL));
    printf("timedjoin: %d\n", pthread_timedjoin_np(staying, NULL, &(struct timespec){1, 0}));
    printf("detach: %d\n", pthread_detach(start(stay, NULL)));
    join(start(echo, (void *)3));
    return 0;
}
