// C++ on our threads: destructors, exceptions, and the unwinding of pthread_exit and cancellation.

#include "cases.h"
#include <cxxabi.h>
#include <exception>
#include <future>
#include <thread>

struct Noisy {
    const char *name;
    ~Noisy() { printf("~%s\n", name); }
};

static void *unwound(void *other) {
    static thread_local Noisy local{"thread_local"};
    Noisy outer{local.name + 7};
    try {
        Noisy inner{"inner"};
        if (other == nullptr) pthread_exit((void *)1);
        sem_post(&ready);
        pthread_join((pthread_t)other, nullptr);
    } catch (abi::__forced_unwind &) {
        puts("forced unwinding");
        throw;
    }
    return nullptr;
}

CASE(pthread_exit_unwinds) { SHOW(join(start(unwound, nullptr))); }

CASE(cancellation_unwinds_out_of_a_join) {
    pthread_t other = start_waiting(nullptr, 2), thread = start(unwound, (void *)other);
    await(&ready);
    usleep(20000);
    pthread_cancel(thread);
    SHOW(join(thread));
    sem_post(&go);
    SHOW(join(other));
}

CASE(std_threads_and_futures) {
    std::thread([] { Noisy noisy{"in a std::thread"}; }).join();
    try {
        std::async(std::launch::async, [] { throw 3; }).get();
    } catch (int thrown) {
        SHOW(thrown);
    }
}

static void *throw_out(void *) {
    Noisy noisy{"never: nothing is unwound for an exception that no one catches"};
    throw 4;
}

CASE(an_exception_that_escapes_terminates) {
    join(start(echo, nullptr));
    std::set_terminate([] { puts("terminate"), exit(5); });
    join(start(throw_out, nullptr));
}
