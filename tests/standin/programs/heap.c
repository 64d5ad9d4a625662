// What threads ask of malloc, and when. This program's own malloc keeps watch, and can be made to fail.

#include "cases.h"
#include <stdatomic.h>

extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
extern void *__libc_memalign(size_t, size_t);

static atomic_int is_watching, is_full, in_all, with_signals_blocked, after_destructors;
static __thread int has_run_destructors;

static int may_allocate(void) {
    if (!is_watching) return 1;
    uint64_t mask;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask);
    in_all++;
    with_signals_blocked += mask != 0;
    after_destructors += has_run_destructors;
    if (is_full) errno = ENOMEM;
    return !is_full;
}

void *malloc(size_t size) { return may_allocate() ? __libc_malloc(size) : NULL; }
void *calloc(size_t count, size_t size) { return may_allocate() ? __libc_calloc(count, size) : NULL; }
void *realloc(void *old, size_t size) { return may_allocate() ? __libc_realloc(old, size) : NULL; }

int posix_memalign(void **result, size_t alignment, size_t size) {
    *result = may_allocate() ? __libc_memalign(alignment, size) : NULL;
    return *result ? 0 : ENOMEM;
}

static void watch(void) { is_watching = !getenv("RAWTHREAD_SUMMARY"); }

static pthread_key_t key;

static void last_destructor(void *unused) { has_run_destructors = 1; }

// Leaves glibc each of its buffers to free.
static void *use_libc(void *unused) {
    pthread_setspecific(key, &key);
    MUST(strerror(-1) && strsignal(-1) && !dlsym(RTLD_DEFAULT, "no such symbol"));
    return wait_for_go(NULL);
}

CASE(never_with_signals_blocked_or_after_destructors) {
    pthread_key_create(&key, last_destructor);
    watch();
    for (int i = 0; i < 6; i++) {
        pthread_t thread = start(use_libc, NULL);
        await(&ready);
        if (i % 3 == 0) pthread_detach(thread);
        let_end();
        if (i % 3 == 1) pthread_detach(thread);
        if (i % 3 == 2) join(thread);
    }
    SHOW(with_signals_blocked), SHOW(after_destructors);
    is_watching = 0;
}

// One block, for the table of thread-locals, which then stays with the cached stack.
CASE(no_more_often) {
    watch();
    join(start(echo, NULL));
    pthread_detach(start_waiting(NULL, 0));
    let_end();
    join(start(echo, NULL));
    MUST(!is_watching || in_all == 1);
    is_watching = 0;
    puts("once");
}

static int try_create(const pthread_attr_t *attributes) {
    pthread_t thread;
    int error = pthread_create(&thread, attributes, echo, NULL);
    return error ? error : pthread_join(thread, NULL);
}

CASE(a_full_heap_at_the_first_thread) {
    is_watching = is_full = 1;
    SHOW(try_create(NULL));
    is_full = 0;
    SHOW(try_create(NULL));
    is_watching = 0;
}

CASE(a_full_heap_later) {
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setguardsize(&impossible, SIZE_MAX);
    pthread_t waiting = start_waiting(NULL, 0);
    join(start(echo, NULL));
    is_watching = is_full = 1;
    SHOW(try_create(&impossible));
    MUST(try_create(NULL) == (getenv("RAWTHREAD_CACHE_SIZE") ? EAGAIN : 0));
    SHOW(pthread_detach(waiting));
    let_end();
    is_watching = 0;
}
