//! What Rust's std asks of an unwinder. The stand-in has none, since its `libgcc_s` would take the
//! place of the one that a program or a plugin brings.
//!
//! `pthread_exit`, cancellation and C++ exceptions pass through our frames with the program's unwinder,
//! whichever that is. It calls Rust's personality routine, which asks these functions about the frame.
//! They never read the unwinder's context, and answer that there is nothing to clean up. So no
//! destructor of ours runs while a thread unwinds, and a panic in the stand-in aborts.

/// Each takes arguments that it does not look at.
macro_rules! answers {
    ($($($name:ident)|+ => $answer:expr,)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> usize {
            $answer
        }
    )+)*};
}

/// `_URC_END_OF_STACK`.
const END_OF_STACK: usize = 5;

answers! {
    _Unwind_GetLanguageSpecificData | _Unwind_GetRegionStart | _Unwind_GetIP | _Unwind_GetIPInfo => 0,
    _Unwind_RaiseException | _Unwind_Backtrace => END_OF_STACK,
    // These come only after a landing pad or a frame has been found.
    _Unwind_Resume | _Unwind_DeleteException | _Unwind_SetGR | _Unwind_SetIP | _Unwind_GetCFA
        | _Unwind_GetTextRelBase | _Unwind_GetDataRelBase | _Unwind_FindEnclosingFunction
        => std::process::abort(),
}
