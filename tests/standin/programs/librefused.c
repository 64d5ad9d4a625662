// Preloaded, this looks like a sanitizer's runtime, which makes rawthread refuse the process.

void __lsan_init(void) {}
