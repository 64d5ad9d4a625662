// Teams of threads that grow and shrink.

#include <stdio.h>

int main(void) {
    for (int team = 8; team > 1; team /= 2) {
        long sum = 0;
#pragma omp parallel for reduction(+ : sum) num_threads(team)
        for (int i = 0; i < 10000; i++) sum += i % team;
        printf("%ld\n", sum);
    }
}
