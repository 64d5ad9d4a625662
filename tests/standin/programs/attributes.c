// Each attribute takes effect, reads back, and is refused as on glibc.

#include "cases.h"
#include <limits.h>
#include <sys/mman.h>
#include <sys/resource.h>

static pthread_attr_t attributes;
static __thread char own_local;

static int is_readable(char *address) {
    int ends[2];
    MUST(pipe(ends) == 0);
    int readable = write(ends[1], address, 1) == 1;
    close(ends[0]), close(ends[1]);
    return readable;
}

static size_t own_stack(char **low, size_t *guard) {
    pthread_attr_t own;
    size_t size;
    MUST(pthread_getattr_np(pthread_self(), &own) == 0);
    pthread_attr_getstack(&own, (void **)low, &size);
    pthread_attr_getguardsize(&own, guard);
    pthread_attr_destroy(&own);
    return size;
}

static void *show_stack(void *asked) {
    char *low, here;
    size_t guard, size = own_stack(&low, &guard);
    SHOW(size), SHOW(asked);
    SHOW(guard);
    SHOW(low <= &here && &here < low + size);
    // Collectors look for thread-locals there.
    SHOW(low <= &own_local && &own_local < low + size);
    SHOW(is_readable(low));
    if (guard) SHOW(is_readable(low - 1) || is_readable(low - guard));
    return NULL;
}

CASE(defaults) {
    join(start(show_stack, NULL));
    pthread_attr_init(&attributes);
    join(start_with(&attributes, show_stack, NULL));
}

CASE(stack_sizes) {
    size_t sizes[] = {PTHREAD_STACK_MIN, PTHREAD_STACK_MIN * 2, PTHREAD_STACK_MIN * 4 + 100, 4 << 20, 32 << 20};
    for (int i = 0; i < 5; i++) {
        pthread_attr_init(&attributes);
        MUST(pthread_attr_setstacksize(&attributes, sizes[i]) == 0);
        join(start_with(&attributes, show_stack, (void *)sizes[i]));
    }
}

static void *fill(void *bytes) {
    volatile char *room = alloca((size_t)bytes);
    for (size_t i = 0; i < (size_t)bytes; i += 64) room[i] = 1;
    return bytes;
}

CASE(the_least_stack_has_as_much_room) {
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
    SHOW(join(start_with(&attributes, fill, (void *)(PTHREAD_STACK_MIN * 5L / 8))));
}

static void *volatile taken;

CASE(a_full_heap_and_no_room_for_a_stack) {
    pthread_t thread;
    join(start(echo, NULL));
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 20);
    struct rlimit before;
    getrlimit(RLIMIT_AS, &before);
    setrlimit(RLIMIT_AS, &(struct rlimit){0, before.rlim_max});
    for (size_t size = 1024; size > 0; size -= 8) {
        while ((taken = malloc(size)) != NULL) {}
    }
    int error = pthread_create(&thread, &attributes, echo, NULL);
    setrlimit(RLIMIT_AS, &before);
    SHOW(error);
}

// One process for each, since glibc would report what a cached stack had before.
static void with_guard(size_t guard) {
    pthread_attr_init(&attributes);
    pthread_attr_setguardsize(&attributes, guard);
    for (int i = 0; i < 2; i++) join(start_with(&attributes, show_stack, NULL));
}

CASE(no_guard) { with_guard(0); }
CASE(guard_of_a_byte) { with_guard(1); }
CASE(large_guard) { with_guard((1 << 20) + 1); }

static int mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int lines = 0;
    for (int byte; (byte = getc(maps)) != EOF;) lines += byte == '\n';
    fclose(maps);
    return lines;
}

CASE(stacks_with_no_guard_share_mappings) {
    pthread_attr_init(&attributes);
    pthread_attr_setguardsize(&attributes, 0);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    int before = mappings();
    for (int i = 0; i < 100; i++) start_waiting(&attributes, 0);
    SHOW(mappings() - before < 50);
}

static void *show_supplied(void *memory) {
    char *low, here;
    size_t guard, size = own_stack(&low, &guard);
    SHOW(low - (char *)memory), SHOW(size), SHOW(guard);
    SHOW(low <= &here && &here < low + size);
    SHOW(low <= &own_local && &own_local < low + size);
    printf("%.1f\n", 0.5);
    return NULL;
}

CASE(a_detached_thread_on_a_supplied_stack_cannot_be_joined) {
    size_t size = 1 << 20;
    pthread_attr_init(&attributes);
    MUST(pthread_attr_setstack(&attributes, aligned_alloc(getpagesize(), size), size) == 0);
    pthread_t thread = start_waiting(&attributes, 0);
    let_end();
    SHOW(pthread_detach(thread));
    // From 2.43 that detach is a join, and so is a second one.
    if (glibc_minor() < 43) SHOW(pthread_join(thread, NULL));
}

CASE(supplied_stack) {
    size_t size = 1 << 20;
    for (int offset = 0; offset < 48; offset += 24) {
        char *memory = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, memory + offset, size);
        memory[offset] = 7;
        for (int i = 0; i < 2; i++) join(start_with(&attributes, show_supplied, memory));
        SHOW(memory[offset]);
        munmap(memory, 2 * size);
    }
}

static int try_create(void) {
    pthread_t thread;
    int error = pthread_create(&thread, &attributes, echo, NULL);
    if (error == 0) join(thread);
    pthread_attr_destroy(&attributes);
    pthread_attr_init(&attributes);
    return error;
}

CASE(impossible_sizes) {
    pthread_attr_init(&attributes);
    size_t sizes[] = {1ul << 58, 1ul << 63, SIZE_MAX - 4095, SIZE_MAX};
    for (int i = 0; i < 4; i++) {
        pthread_attr_setstacksize(&attributes, sizes[i]);
        SHOW(try_create());
        pthread_attr_setguardsize(&attributes, sizes[i]);
        SHOW(try_create());
    }
    SHOW(try_create());
}

static void *show_scheduling(void *unused) {
    pthread_attr_t own;
    struct sched_param parameter;
    int policy, inherit, scope;
    cpu_set_t cpus;
    SHOW(sched_getscheduler(0));
    sched_getaffinity(0, sizeof cpus, &cpus);
    SHOW(CPU_COUNT(&cpus));
    for (int i = 0; i < 2; i++) {
        pthread_getattr_np(pthread_self(), &own);
        pthread_attr_getschedpolicy(&own, &policy);
        pthread_attr_getschedparam(&own, &parameter);
        pthread_attr_getinheritsched(&own, &inherit);
        pthread_attr_getscope(&own, &scope);
        SHOW(policy), SHOW(parameter.sched_priority), SHOW(inherit), SHOW(scope);
        pthread_getschedparam(pthread_self(), &policy, &parameter);
        SHOW(policy), SHOW(parameter.sched_priority);
    }
    return NULL;
}

// Without the privilege for real time, the error is what gets compared.
static void show_scheduling_of_new_thread(void) {
    pthread_t thread;
    int error = pthread_create(&thread, &attributes, show_scheduling, NULL);
    if (error == 0) join(thread);
    SHOW(error);
}

CASE(scheduling) {
    struct sched_param none = {0}, some = {3};
    pthread_attr_init(&attributes);
    for (int round = 0; round < 3; round++) {
        if (round == 1) sched_setscheduler(0, SCHED_BATCH, &none);
        if (round == 2) pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
        for (int set = 0; set < 8; set++) {
            pthread_attr_init(&attributes);
            if (set & 1) pthread_attr_setinheritsched(&attributes, PTHREAD_EXPLICIT_SCHED);
            if (set & 2) pthread_attr_setschedpolicy(&attributes, SCHED_RR);
            if (set & 4) pthread_attr_setschedparam(&attributes, set & 2 ? &some : &none);
            show_scheduling_of_new_thread();
        }
    }
}

CASE(affinity) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(CPU_SETSIZE - 1, &cpus);
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus);
    show_scheduling_of_new_thread();
    // One CPU that exists is enough.
    CPU_SET(sched_getcpu(), &cpus);
    pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus);
    show_scheduling_of_new_thread();
}

static void *own_mask(void *unused) {
    uint64_t mask;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, 8);
    return (void *)mask;
}

CASE(signal_masks) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_SETMASK, &set, NULL);
    SHOW(join(start(own_mask, NULL)));
    pthread_attr_init(&attributes);
    for (int full = 0; full < 2; full++) {
        memset(&set, -full, sizeof set);
        pthread_attr_setsigmask_np(&attributes, &set);
        SHOW(join(start_with(&attributes, own_mask, NULL)));
    }
    SHOW(own_mask(NULL));
}

CASE(changed_defaults) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR2);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 6 << 20);
    pthread_attr_setguardsize(&attributes, 128 << 10);
    pthread_attr_setsigmask_np(&attributes, &set);
    MUST(pthread_setattr_default_np(&attributes) == 0);
    join(start(show_stack, NULL));
    SHOW(join(start(own_mask, NULL)));
}

CASE(detach_states) {
    pthread_t thread = start_waiting(NULL, 0);
    SHOW(detach_state(thread));
    SHOW(pthread_detach(thread));
    SHOW(detach_state(thread));
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    thread = start_waiting(&attributes, 0);
    SHOW(detach_state(thread));
    SHOW(pthread_detach(thread));
    SHOW(pthread_join(thread, NULL));
    SHOW(pthread_tryjoin_np(thread, NULL));
}
