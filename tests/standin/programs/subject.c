// Threads for the options of `rawthread run` to act on.

#include "cases.h"
#include <sys/resource.h>

static void *own_size(void *unused) {
    pthread_attr_t own;
    size_t size;
    pthread_getattr_np(pthread_self(), &own);
    pthread_attr_getstacksize(&own, &size);
    return (void *)size;
}

CASE(stack_sizes) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    printf("%ld ", join(start(own_size, NULL)));
    printf("%ld ", join(start_with(&attributes, own_size, NULL)));
    pthread_attr_setstacksize(&attributes, 5 << 20);
    printf("%ld\n", join(start_with(&attributes, own_size, NULL)));
}

static long lines_in(const char *path) {
    FILE *file = fopen(path, "r");
    long lines = 0;
    for (int byte; (byte = getc(file)) != EOF;) lines += byte == '\n';
    fclose(file);
    return lines;
}

// Prints how many more mappings there are while 100 threads live, and after they are joined.
CASE(mappings) {
    pthread_t threads[100];
    join(start(echo, NULL));
    long before = lines_in("/proc/self/maps");
    for (int i = 0; i < 100; i++) threads[i] = start_waiting(NULL, 0);
    printf("%ld ", lines_in("/proc/self/maps") - before);
    for (int i = 0; i < 100; i++) sem_post(&go);
    for (int i = 0; i < 100; i++) join(threads[i]);
    printf("%ld\n", lines_in("/proc/self/maps") - before);
}

static void use_stack(size_t kibibytes) {
    volatile char *room = alloca(kibibytes << 10);
    for (size_t i = 0; i < kibibytes << 10; i += 64) room[i] = 1;
}

static void *deep(void *kibibytes) { return use_stack((size_t)kibibytes), NULL; }
static void *never_ends(void *kibibytes) { return use_stack((size_t)kibibytes), wait_for_go(NULL); }
static void *shallow(void *unused) { return NULL; }

CASE(depths) {
    join(start(deep, (void *)100));
    join(start(deep, (void *)500));
    // On the stack that was just used deeply.
    for (int i = 0; i < 3; i++) join(start(shallow, NULL));
    for (int i = 0; i < 4; i++) start(never_ends, (void *)200), await(&ready);
    if (fork() == 0) join(start(shallow, NULL)), exit(0);
    wait(NULL);
    fclose(stderr);
}

CASE(out_of_address_space) {
    pthread_t thread;
    int error;
    setrlimit(RLIMIT_AS, &(struct rlimit){512 << 20, 512 << 20});
    while ((error = pthread_create(&thread, NULL, wait_for_go, NULL)) == 0) {}
    SHOW(error), SHOW(pthread_create(&thread, NULL, wait_for_go, NULL));
}

CASE(out_of_threads) {
    pthread_t thread;
    join(start(echo, NULL));
    // Root has no such limit.
    MUST(getuid() != 0 || setuid(65534) == 0);
    setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1});
    SHOW(pthread_create(&thread, NULL, echo, NULL));
}
