// Uses the functions that not every libc has, as a program does that asks whether they exist. It makes
// 3 threads.

#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define WEAK __attribute__((weak))
WEAK int thrd_create(pthread_t *, int (*)(void *), void *);
WEAK int thrd_join(pthread_t, int *);
WEAK int thrd_detach(pthread_t);
WEAK int pthread_clockjoin_np(pthread_t, void **, clockid_t, const struct timespec *);

static int negative(void *unused) { return -7; }
static void *nap(void *result) { return usleep(50000), result; }

int main(void) {
    if (!thrd_create || !pthread_clockjoin_np) return 4;
    pthread_t thread;
    int value = 0, errors = thrd_create(&thread, negative, NULL);
    errors |= thrd_join(thread, &value);
    errors |= thrd_create(&thread, negative, NULL);
    errors |= thrd_detach(thread);

    void *result = NULL;
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += 600;
    errors |= pthread_create(&thread, NULL, nap, (void *)8);
    errors |= pthread_clockjoin_np(thread, &result, CLOCK_MONOTONIC, &until);
    printf("%d %d %ld\n", errors, value, (long)result);
    return 0;
}
