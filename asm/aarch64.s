// What Rust cannot say, on aarch64. x86_64.s has the same routines; src/raw/arch.rs includes this
// file once for each, and gives the signatures.
//
//   C call       x0 x1 x2 x3 x4 x5               -> x0; x30 is the return address
//   system call  x8; x0 x1 x2 x3 x4 x5           -> x0; the kernel changes nothing else
//
// A new thread wakes up after the svc instruction with its creator's registers, but for:
//
//   x0 = 0          stack + stack_size --> +-------------------+ <-- sp
//   sp                                     | entry's frame     |
//   tpidr_el0 = tls                        :        |          :
//                                          :        v          :
//                                stack --> +-------------------+

.cfi_startproc

// x0 = number, x1 = six arguments
.ifc \routine, syscall
    mov     x8, x0
    ldp     x4, x5, [x1, #32]
    ldp     x2, x3, [x1, #16]
    ldp     x0, x1, [x1]
    svc     #0
    ret
.endif

// x0 = struct clone_args, x1 = entry, x2 = its argument
.ifc \routine, clone
    mov     x10, x1
    mov     x11, x2
    ldr     x1, [x0, #{STACK}]          // clone(flags, stack top, parent_tid, tls, child_tid):
    ldr     x9, [x0, #{STACK_SIZE}]     // the last two are the other way round on x86_64
    add     x1, x1, x9
    ldr     x2, [x0, #{PARENT_TID}]
    ldr     x3, [x0, #{TLS}]
    ldr     x4, [x0, #{CHILD_TID}]
    ldr     x0, [x0, #{FLAGS}]
    mov     x8, #{SYS_CLONE}
    svc     #0
    .cfi_undefined x30                  // two threads run the next lines; one has no caller
    cbnz    x0, 1f
    b       {thread_start}
1:  .cfi_same_value x30
    ret
    .8byte  {MARK}                      // never run: a tracer knows our threads by it
.endif

// x0 = struct clone_args, x1 = entry, x2 = its argument
.ifc \routine, clone3
    mov     x10, x1
    mov     x11, x2
    mov     x1, #{CLONE_ARGS_SIZE}      // clone3(args, size)
    mov     x8, #{SYS_CLONE3}
    svc     #0
    .cfi_undefined x30
    cbnz    x0, 1f
    b       {thread_start}
1:  .cfi_same_value x30
    ret
    .8byte  {MARK}
.endif

// The outermost frame of every thread. x10 = entry, x11 = its argument
.ifc \routine, thread_start
    .cfi_undefined x30                  // unwinders stop here
    mov     x29, #0                     // and so do frame-pointer walks
    mov     x9, sp
    and     sp, x9, #-16
    mov     x0, x11
    blr     x10
    mov     x0, #0
    mov     x8, #{SYS_EXIT}             // ends this thread only, unlike exit_group
    svc     #0
    brk     #1
    .8byte  {MARK}
.endif

// x0 = address, x1 = length. Between the two calls there is no stack.
.ifc \routine, unmap_and_exit
    .cfi_undefined x30
    mov     x8, #{SYS_MUNMAP}
    svc     #0
    mov     x0, #0
    mov     x8, #{SYS_EXIT}
    svc     #0
    brk     #1
.endif

.ifc \routine, thread_pointer
    mrs     x0, tpidr_el0
    ret
.endif

.ifc \routine, idle
    .rept   64                          // Each waits for the last, for 2 to 4 cycles.
    mul     w0, w0, w0
    .endr
    ret
.endif

.ifc \routine, peek
    ldr     x0, [x0]
    ret
.endif

// x0 = start, x1 = end
.ifc \routine, skip_zeroes
    sub     x0, x0, #128
1:  add     x0, x0, #128
    cmp     x0, x1
    b.hs    2f
    mov     x9, #0
    .irp    part, 0, 16, 32, 48, 64, 80, 96, 112
    ldp     x10, x11, [x0, #\part]
    orr     x9, x9, x10
    orr     x9, x9, x11
    .endr
    cbz     x9, 1b
2:  ret
.endif

// Round to nearest, no flush to zero, no traps, no flags.
.ifc \routine, reset_float_state
    msr     fpcr, xzr
    msr     fpsr, xzr
    ret
.endif

// Older kernels hand the creator's SME matrix to a new thread, which must start without one.
.ifc \routine, stop_matrix_unit
    msr     s0_3_c4_c4_3, xzr           // smstop za, for assemblers without SME
    ret
.endif

// Arm calls it the guarded control stack. chkfeat clears the bit if it is on, and else does nothing.
.ifc \routine, has_shadow_stack
    mov     x16, #1
    hint    #40                         // chkfeat x16, for assemblers without it
    eor     x0, x16, #1
    ret
.endif

// x0 = address, a multiple of 16. Rust could not do this: its own calls would stand in the range.
.ifc \routine, zero_stack_from
    mov     x1, sp
    b       2f
1:  stp     xzr, xzr, [x0], #16
2:  cmp     x0, x1
    b.lo    1b
    ret
.endif

// x0 = address, x1 = function, x2 = its argument
.ifc \routine, call_below
    stp     x29, x30, [sp, #-16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov     x29, sp
    .cfi_def_cfa_register x29
    cmp     x29, x0
    csel    x9, x0, x29, hi
    and     sp, x9, #-16
    mov     x0, x2
    blr     x1
    mov     sp, x29
    .cfi_def_cfa_register sp
    ldp     x29, x30, [sp], #16
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    ret
.endif

// x0 = struct JumpCalls, x1 = body, x2 = exit, x3 = their argument
//
// pthread_exit unwinds the stack down to a registered jump buffer, and jumps to it. Rust has no
// function that returns twice, so this frame holds the buffer:
//
//   sp + 0 x29, x30 | + 16 calls | + 24 body | + 32 exit | + 40 argument | + 48 buffer
.ifc \routine, run_then_exit
    stp     x29, x30, [sp, #-368]!
    .cfi_def_cfa_offset 368
    .cfi_offset x29, -368
    .cfi_offset x30, -360
    mov     x29, sp
    stp     x0, x1, [sp, #16]
    stp     x2, x3, [sp, #32]
    ldr     x9, [x0]
    add     x0, sp, #48
    mov     w1, #0
    blr     x9                          // __sigsetjmp(buffer, 0)
    cbnz    w0, 1f
    ldr     x9, [sp, #16]
    ldr     x9, [x9, #8]
    add     x0, sp, #48
    blr     x9                          // __pthread_register_cancel(buffer)
    ldr     x9, [sp, #24]
    ldr     x0, [sp, #40]
    blr     x9
1:  ldp     x9, x0, [sp, #32]
    blr     x9
    ldp     x29, x30, [sp], #368
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    ret
.endif

// x0 = function, x1 = its second argument. The first is in this frame, as a struct Position:
//
//   sp + 0 x29, x30 | + 16 x19 to x28 | + 96 x29 | + 104 d8 to d15 | + 168 the caller's sp
.ifc \routine, call_with_position
    mov     x9, sp
    stp     x29, x30, [sp, #-176]!
    .cfi_def_cfa_offset 176
    .cfi_offset x29, -176
    .cfi_offset x30, -168
    stp     x19, x20, [sp, #16]
    stp     x21, x22, [sp, #32]
    stp     x23, x24, [sp, #48]
    stp     x25, x26, [sp, #64]
    stp     x27, x28, [sp, #80]
    str     x29, [sp, #96]
    stp     d8, d9, [sp, #104]          // compilers park pointers in these too
    stp     d10, d11, [sp, #120]
    stp     d12, d13, [sp, #136]
    stp     d14, d15, [sp, #152]
    str     x9, [sp, #168]
    mov     x29, sp
    mov     x9, x0
    add     x0, sp, #16
    blr     x9
    ldp     x29, x30, [sp], #176
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    ret
.endif

.cfi_endproc
