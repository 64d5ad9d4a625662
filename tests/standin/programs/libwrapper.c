// A preloaded library of the user's own, which wraps pthread_create.

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
    typeof(pthread_create) *next = dlsym(RTLD_NEXT, "pthread_create");
    puts("wrapped");
    return next(thread, attributes, routine, argument);
}
