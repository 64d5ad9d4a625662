// A program that makes no thread itself. It shows how it was started, and then runs the `main` of the
// plugin that it is given, if any. With NO_DLOPEN it needs nothing but libc.so.6.

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static int show(struct dl_phdr_info *object, size_t size, void *unused) {
    if (!strstr(object->dlpi_name, "rawthread-stand-in")) puts(object->dlpi_name);
    return 0;
}

int main(int count, char **arguments) {
    printf("errno %d\n", errno);
    dl_iterate_phdr(show, NULL);
#ifndef NO_DLOPEN
    printf("dlerror %d\n", dlerror() != NULL);
    if (count > 1) {
        void *plugin = dlopen(arguments[1], RTLD_NOW);
        if (!plugin) return puts(dlerror()), 1;
        return ((int (*)(void))dlsym(plugin, "main"))();
    }
#endif
    return 0;
}
