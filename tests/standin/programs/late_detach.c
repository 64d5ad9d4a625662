// glibc's own pthread_detach meets a thread in the middle of its exit. Rust programs reach it too, after
// into_pthread_t. A thread that is made meanwhile must stay on glibc's list, or setegid would miss it.

#include "cases.h"

extern void __libc_free(void *);

static __thread void *message;
static sem_t asked;

// An exiting thread frees its last message, and waits here.
void free(void *pointer) {
    if (pointer && pointer == message) {
        message = NULL;
        wait_for_go(NULL);
    }
    __libc_free(pointer);
}

static void *keep_a_message(void *unused) {
    message = strerror(-1);
    return NULL;
}

static void *tell_group(void *unused) {
    await(&asked);
    return (void *)(intptr_t)getegid();
}

CASE(the_next_thread_stays_listed) {
    int (*detach)(pthread_t) = dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), "pthread_detach");
    sem_init(&asked, 0, 0);
    pthread_t exiting = start(keep_a_message, NULL);
    await(&ready);
    SHOW(detach(exiting));
    pthread_t next = start(tell_group, NULL);
    let_end();
    MUST(setegid(1234) == 0);
    sem_post(&asked);
    SHOW(join(next));
}
