// Names no pthread function itself, so a linker sees no need for the stand-in.

#include <cstdio>
#include <thread>

int main() { std::thread([] { std::puts("hello"); }).join(); }
