// The stand-in leaves no trace in what belongs to the program.

#include "cases.h"
#include <aio.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/single_threaded.h>

CASE(a_pending_dlerror_survives_the_first_thread) {
    MUST(dlopen("/no/such/library", RTLD_NOW) == NULL);
    errno = 77;
    pthread_t thread = start(echo, NULL);
    SHOW(errno);
    join(thread);
    puts(dlerror() ?: "no error");
    puts(dlerror() ?: "no error");
}

CASE(a_mere_detach_leaves_the_process_single_threaded) {
    SHOW(__libc_single_threaded);
    SHOW(pthread_detach(pthread_self()));
    SHOW(__libc_single_threaded);
    join(start(echo, NULL));
    SHOW(__libc_single_threaded);
}

static void *look_around(void *unused) {
    stack_t signal_stack;
    struct sigaction action;
    char name[16];
    sigaltstack(NULL, &signal_stack);
    SHOW(signal_stack.ss_flags);
    for (int number = 1; number < 32; number++) {
        sigaction(number, NULL, &action);
        if (action.sa_handler != SIG_DFL) SHOW(number);
    }
    pthread_getname_np(pthread_self(), name, sizeof name);
    puts(name);
    SHOW(open("/", O_RDONLY));
    return NULL;
}

CASE(no_handler_signal_stack_name_or_descriptor) { join(start(look_around, NULL)); }

static void *recurse(void *depth) {
    volatile char frame[256] = {1};
    return depth == NULL ? NULL : (char *)recurse((char *)depth + frame[0]) + frame[1];
}

CASE(an_overflow_is_a_plain_fault) {
    int status;
    join(start(echo, NULL));
    if (fork() == 0) join(start(recurse, (void *)1)), _exit(0);
    wait(&status);
    SHOW(WTERMSIG(status));
}

static void notified(union sigval unused) {
    MUST(join(start(echo, (void *)1)) == 1);
    sem_post(&ready);
}

CASE(glibcs_helper_threads_live_beside_ours) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = notified};
    pthread_t ours = start_waiting(NULL, 2);

    timer_t timer;
    SHOW(timer_create(CLOCK_MONOTONIC, &event, &timer));
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    await(&ready);

    char byte;
    struct aiocb request = {.aio_fildes = open("/dev/zero", O_RDONLY), .aio_buf = &byte, .aio_nbytes = 1};
    request.aio_sigevent = event;
    SHOW(aio_read(&request));
    await(&ready);
    SHOW(aio_return(&request));

    // A number, so that nothing is looked up.
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST};
    struct gaicb lookup = {.ar_name = "127.0.0.1", .ar_request = &hints}, *list = &lookup;
    SHOW(getaddrinfo_a(GAI_NOWAIT, &list, 1, &event));
    await(&ready);
    SHOW(gai_error(&lookup));

    SHOW(setuid(getuid()));
    sem_post(&go);
    SHOW(join(ours));
}

// A malloc that makes a thread when it is first used, as jemalloc can.
static volatile int malloc_makes_a_thread;
extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);

static void maybe_make_a_thread(void) {
    if (__atomic_exchange_n(&malloc_makes_a_thread, 0, __ATOMIC_RELAXED)) SHOW(join(start(echo, (void *)3)));
}

void *malloc(size_t size) { return maybe_make_a_thread(), __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return maybe_make_a_thread(), __libc_calloc(count, size); }

CASE(malloc_makes_a_thread_inside_pthread_create) {
    malloc_makes_a_thread = 1;
    SHOW(join(start(echo, (void *)4)));
}
