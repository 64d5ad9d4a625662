# Builds the stand-in's test programs into $(OUT): libNAME.c as a shared library, any other file as a
# program. Tests run side by side, so each file is written under another name first.

LIBRARIES := $(wildcard lib*.c)
PROGRAMS := $(filter-out $(LIBRARIES),$(wildcard *.c))
FLAGS = -O1 -Wall -Werror -pthread -D_GNU_SOURCE $($*_FLAGS)
BUILD = $< -o $@.$$$$ && mv $@.$$$$ $@

executable_stack_FLAGS := -Wl,-z,execstack
libexecutable_stack_FLAGS := -Wl,-z,execstack
# The other glibcs come with no libstdc++. Its unused parts need glibc 2.36.
unwinding_FLAGS := -static-libstdc++ -Wl,--gc-sections

all: $(LIBRARIES:%.c=$(OUT)/standin_%.so) $(PROGRAMS:%.c=$(OUT)/standin_%) $(OUT)/standin_unwinding

$(OUT)/standin_%.so: %.c
	mkdir -p $(OUT) && $(CC) $(FLAGS) -shared -fPIC $(BUILD)

$(OUT)/standin_%: %.c cases.h
	mkdir -p $(OUT) && $(CC) $(FLAGS) $(BUILD)

$(OUT)/standin_%: %.cc cases.h
	mkdir -p $(OUT) && $(CXX) $(FLAGS) $(BUILD)
