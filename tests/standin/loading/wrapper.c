// Wraps the function NAME, and finds the next one in the way that FIND says.

#include <dlfcn.h>
#include <stdio.h>

#define QUOTED(name) #name
#define TEXT(name) QUOTED(name)
#define BY_NAME dlsym(RTLD_NEXT, TEXT(NAME))
#ifdef __x86_64__
#define BY_VERSION dlvsym(RTLD_NEXT, TEXT(NAME), "GLIBC_2.2.5")
#else
#define BY_VERSION dlvsym(RTLD_NEXT, TEXT(NAME), "GLIBC_2.17")
#endif

// None of them takes more than four words.
int NAME(long a, long b, long c, long d) {
    puts("wrapped " TEXT(NAME));
    return ((int (*)(long, long, long, long))FIND)(a, b, c, d);
}
