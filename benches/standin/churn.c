// churn AT_ONCE ROUNDS: makes that many empty threads with default attributes, joins them, and again.
// Prints the microseconds for each thread, less a first round to warm up.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void *nothing(void *argument) { return argument; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

int main(int count, char **arguments) {
    int at_once = atoi(arguments[1]), rounds = atoi(arguments[2]);
    pthread_t threads[at_once];
    double start = 0;
    for (int round = 0; round <= rounds; round++) {
        if (round == 1) start = now();
        for (int i = 0; i < at_once; i++) {
            if (pthread_create(&threads[i], NULL, nothing, NULL) != 0) return 1;
        }
        for (int i = 0; i < at_once; i++) {
            if (pthread_join(threads[i], NULL) != 0) return 1;
        }
    }
    printf("%f\n", (now() - start) / at_once / rounds);
}
