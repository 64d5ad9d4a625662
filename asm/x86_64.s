// What Rust cannot say, on x86_64. aarch64.s has the same routines; src/raw/arch.rs includes this
// file once for each, and gives the signatures.
//
//   C call       rdi rsi rdx rcx r8 r9           -> rax
//   system call  rax; rdi rsi rdx r10 r8 r9      -> rax; the kernel also changes rcx and r11
//
// A new thread wakes up after the syscall instruction with its creator's registers, but for:
//
//   rax = 0         stack + stack_size --> +-------------------+ <-- rsp
//   rsp                                    | into thread_start |
//   fs base = tls                          | entry's frame     |
//                                          :        |          :
//                                          :        v          :
//                                stack --> +-------------------+

.cfi_startproc

// rdi = number, rsi = six arguments
.ifc \routine, syscall
    mov     rax, rdi
    mov     rdi, [rsi]
    mov     rdx, [rsi + 16]
    mov     r10, [rsi + 24]
    mov     r8, [rsi + 32]
    mov     r9, [rsi + 40]
    mov     rsi, [rsi + 8]
    syscall
    ret
.endif

// rdi = struct clone_args, rsi = entry, rdx = its argument
.ifc \routine, clone
    push    rbx                         // clone leaves one spare register, and we need two
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbx, -16
    mov     rbx, rsi
    mov     r9, rdx
    mov     rsi, [rdi + {STACK}]        // clone(flags, stack top, parent_tid, child_tid, tls)
    add     rsi, [rdi + {STACK_SIZE}]
    mov     rdx, [rdi + {PARENT_TID}]
    mov     r10, [rdi + {CHILD_TID}]
    mov     r8, [rdi + {TLS}]
    mov     rdi, [rdi + {FLAGS}]
    mov     eax, {SYS_CLONE}
    syscall
    .cfi_undefined rip                  // two threads run the next lines; one has no caller
    test    rax, rax
    jz      {thread_start}
    .cfi_offset rip, -8
    pop     rbx
    .cfi_adjust_cfa_offset -8
    .cfi_restore rbx
    ret
    .8byte  {MARK}                      // never run: a tracer knows our threads by it
.endif

// rdi = struct clone_args, rsi = entry, rdx = its argument
.ifc \routine, clone3
    push    rbx
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbx, -16
    mov     rbx, rsi
    mov     r9, rdx
    mov     esi, {CLONE_ARGS_SIZE}      // clone3(args, size)
    mov     eax, {SYS_CLONE3}
    syscall
    .cfi_undefined rip
    test    rax, rax
    jz      {thread_start}
    .cfi_offset rip, -8
    pop     rbx
    .cfi_adjust_cfa_offset -8
    .cfi_restore rbx
    ret
    .8byte  {MARK}
.endif

// The outermost frame of every thread. rbx = entry, r9 = its argument
.ifc \routine, thread_start
    .cfi_undefined rip                  // unwinders stop here
    xor     ebp, ebp                    // and so do frame-pointer walks
    and     rsp, -16
    mov     rdi, r9
    call    rbx
    xor     edi, edi
    mov     eax, {SYS_EXIT}             // ends this thread only, unlike exit_group
    syscall
    ud2
    .8byte  {MARK}
.endif

// rdi = address, rsi = length. Between the two calls there is no stack.
.ifc \routine, unmap_and_exit
    .cfi_undefined rip
    mov     eax, {SYS_MUNMAP}
    syscall
    xor     edi, edi
    mov     eax, {SYS_EXIT}
    syscall
    ud2
.endif

// The fs base is not cheap to read, so the ABI keeps a copy in the word it points at.
.ifc \routine, thread_pointer
    mov     rax, fs:[0]
    ret
.endif

.ifc \routine, idle
    .rept   64                          // Each waits for the last, for 3 cycles.
    imul    eax, eax
    .endr
    ret
.endif

.ifc \routine, peek
    mov     rax, [rdi]
    ret
.endif

// rdi = start, rsi = end
.ifc \routine, skip_zeroes
    lea     rax, [rdi - 128]
    pxor    xmm1, xmm1
1:  add     rax, 128
    cmp     rax, rsi
    jae     2f
    movdqa  xmm0, [rax]
    .irp    part, 16, 32, 48, 64, 80, 96, 112
    por     xmm0, [rax + \part]
    .endr
    pcmpeqb xmm0, xmm1
    pmovmskb ecx, xmm0                  // a bit for each byte that is zero
    cmp     ecx, 0xffff
    je      1b
2:  ret
.endif

// Round to nearest, no flush to zero, no traps, no flags.
.ifc \routine, reset_float_state
    fninit
    mov     dword ptr [rsp - 4], 0x1f80
    ldmxcsr [rsp - 4]
    ret
.endif

// Only aarch64 has a matrix unit whose state a new thread must drop.
.ifc \routine, stop_matrix_unit
    ret
.endif

// Where there is no shadow stack, rdssp does nothing, on any processor.
.ifc \routine, has_shadow_stack
    xor     eax, eax
    rdsspq  rax
    test    rax, rax
    setnz   al
    ret
.endif

// rdi = address. Rust could not do this: its own calls would stand in the range.
.ifc \routine, zero_stack_from
    mov     rcx, rsp
    sub     rcx, rdi
    jbe     2f
    xor     eax, eax
    rep stosb
2:  ret
.endif

// rdi = address, rsi = function, rdx = its argument
.ifc \routine, call_below
    push    rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -16
    mov     rbp, rsp
    .cfi_def_cfa_register rbp
    cmp     rsp, rdi
    cmova   rsp, rdi
    and     rsp, -16
    mov     rdi, rdx
    call    rsi
    leave
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    ret
.endif

// rdi = struct JumpCalls, rsi = body, rdx = exit, rcx = their argument
//
// pthread_exit unwinds the stack down to a registered jump buffer, and jumps to it. Rust has no
// function that returns twice, so this frame holds the buffer:
//
//   rsp + 0 buffer | + 256 calls | + 264 body | + 272 exit | + 280 argument
.ifc \routine, run_then_exit
    push    rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -16
    mov     rbp, rsp
    sub     rsp, 288
    .cfi_adjust_cfa_offset 288
    mov     [rsp + 256], rdi
    mov     [rsp + 264], rsi
    mov     [rsp + 272], rdx
    mov     [rsp + 280], rcx
    mov     rax, rdi
    mov     rdi, rsp
    xor     esi, esi
    call    [rax]                       // __sigsetjmp(buffer, 0)
    test    eax, eax
    jnz     2f
    mov     rax, [rsp + 256]
    mov     rdi, rsp
    call    [rax + 8]                   // __pthread_register_cancel(buffer)
    mov     rdi, [rsp + 280]
    call    [rsp + 264]
2:  mov     rdi, [rsp + 280]
    call    [rsp + 272]
    leave
    .cfi_def_cfa_offset 8
    .cfi_restore rbp
    ret
.endif

// rdi = function, rsi = its second argument. The first is this frame, as a struct Position:
//
//   rsp + 0 rbx r12 r13 r14 r15 rbp | + 48 the caller's rsp | + 64 rbp | + 72 return address
.ifc \routine, call_with_position
    mov     rax, rbp
    push    rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -16
    mov     rbp, rsp
    sub     rsp, 64
    .cfi_adjust_cfa_offset 64
    mov     [rsp], rbx
    mov     [rsp + 8], r12
    mov     [rsp + 16], r13
    mov     [rsp + 24], r14
    mov     [rsp + 32], r15
    mov     [rsp + 40], rax
    lea     rax, [rsp + 80]
    mov     [rsp + 48], rax
    mov     rax, rdi
    mov     rdi, rsp
    call    rax
    leave
    .cfi_def_cfa_offset 8
    .cfi_restore rbp
    ret
.endif

.cfi_endproc
