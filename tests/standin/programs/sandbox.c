// A sandbox that allows what glibc's threads need, and ends the program for anything else. It closes
// before the first thread, as a browser's does.

#include "cases.h"
#include <limits.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define INSTALL_GUARD 102
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW_IF(value) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define REFUSE BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP)
#define ALLOW_WITH(call, argument, mask, a, b, c)                                \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 9), LOAD(args[argument]),       \
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask), ALLOW_IF(a), ALLOW_IF(b), ALLOW_IF(c), REFUSE

static void name_the_call(int signal, siginfo_t *info, void *context) {
    fprintf(stderr, "system call %d\n", info->si_syscall);
    _exit(1);
}

static void close_sandbox(void) {
    const int stack = MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK;
    const int advice = glibc_minor() >= 42 ? INSTALL_GUARD : MADV_DONTNEED;
    struct sock_filter filter[] = {
        LOAD(nr),
        ALLOW_IF(SYS_clone), ALLOW_IF(SYS_clone3), ALLOW_IF(SYS_exit), ALLOW_IF(SYS_rseq),
        ALLOW_IF(SYS_set_robust_list), ALLOW_IF(SYS_rt_sigprocmask), ALLOW_IF(SYS_rt_sigaction),
        ALLOW_IF(SYS_mprotect), ALLOW_IF(SYS_munmap), ALLOW_IF(SYS_brk),
        ALLOW_IF(SYS_write), ALLOW_IF(SYS_exit_group),
        ALLOW_WITH(SYS_mmap, 3, ~0, stack, stack, stack),
        ALLOW_WITH(SYS_madvise, 2, ~0, MADV_DONTNEED, advice, advice),
        ALLOW_WITH(SYS_futex, 1, FUTEX_CMD_MASK, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE),
        REFUSE,
    };
    // malloc's own first steps are not the threads' doing.
    void *volatile first = malloc(1);
    free(first);
    mallopt(M_ARENA_MAX, 1);
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = name_the_call, .sa_flags = SA_SIGINFO}, NULL);
    // An option may ask for more.
    if (getenv("RAWTHREAD_SUMMARY")) return;
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void *meet(void *result) {
    sem_post(&ready);
    await(&go);
    return result;
}

static void burst(const pthread_attr_t *attributes, int is_detached) {
    pthread_t threads[40];
    for (int i = 0; i < 40; i++) threads[i] = start_with(attributes, meet, NULL), await(&ready);
    for (int i = 0; i < 40; i++) sem_post(&go);
    for (int i = 0; i < 40; i++) MUST((is_detached ? pthread_detach(threads[i]) : join(threads[i])) == 0);
}

static void *make_bursts(void *unused) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    burst(NULL, 0);
    burst(NULL, 1);
    pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
    pthread_attr_setguardsize(&attributes, 0);
    burst(&attributes, 0);
    return NULL;
}

CASE(bursts_of_threads) {
    close_sandbox();
    SHOW(join(start(make_bursts, NULL)));
}

CASE(a_supplied_stack_and_a_failure) {
    static char memory[1 << 20];
    pthread_attr_t attributes;
    pthread_t thread;
    close_sandbox();
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1ul << 58);
    SHOW(pthread_create(&thread, &attributes, echo, NULL));
    pthread_attr_setstack(&attributes, memory, sizeof memory);
    SHOW(join(start_with(&attributes, echo, (void *)1)));
}
