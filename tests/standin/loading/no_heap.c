// A program whose malloc must not be called before `main`, and which makes no thread.

#include <stddef.h>
#include <unistd.h>

void *malloc(size_t size) { _exit(3); }
void *calloc(size_t count, size_t size) { _exit(3); }
void *realloc(void *block, size_t size) { _exit(3); }
void free(void *block) {}

int main(void) { return 0; }
