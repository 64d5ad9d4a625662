// An ordinary C program, whose threads are rawthread's if it is linked against the stand-in:
//
//     cc examples/stand_in.c -Wl,--no-as-needed "$(rawthread run --print-library)" -o primes
//     RAWTHREAD_SUMMARY=1 ./primes

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { THREADS = 4, LIMIT = 1000000, SHARE = LIMIT / THREADS };

struct share {
    pthread_t thread;
    long first, primes;
};

// Sieves its share on its own stack, which the summary shows.
static void *count_primes(void *argument) {
    struct share *share = argument;
    long first = share->first, end = first + SHARE;
    char is_composite[SHARE] = {0};
    for (long factor = 2; factor * factor < end; factor++) {
        long multiple = first > factor * factor ? (first + factor - 1) / factor * factor : factor * factor;
        for (; multiple < end; multiple += factor) is_composite[multiple - first] = 1;
    }
    for (long number = first < 2 ? 2 : first; number < end; number++) share->primes += !is_composite[number - first];
    return NULL;
}

int main(void) {
    struct share shares[THREADS] = {0};
    for (int i = 0; i < THREADS; i++) {
        shares[i].first = i * SHARE;
        int error = pthread_create(&shares[i].thread, NULL, count_primes, &shares[i]);
        if (error != 0) {
            fprintf(stderr, "pthread_create: %s\n", strerror(error));
            return 1;
        }
    }
    long primes = 0;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(shares[i].thread, NULL);
        primes += shares[i].primes;
    }
    printf("%ld primes below %d\n", primes, LIMIT);
}
