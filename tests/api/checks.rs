//! The kinds of entry in the record. One that starts with `[T: Send]` holds for every such `T`, so a
//! new bound breaks it.

use std::panic::{RefUnwindSafe, UnwindSafe};

/// All the traits that the compiler implements unasked, and that a new private field can take away.
pub trait Auto: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}
impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> Auto for T {}

/// `path: Type;` for functions, constants and variants.
macro_rules! items {
    ($($([$($generics:tt)*])? $item:path: $type:ty;)*) => {$(
        const _: () = {
            fn check<$($($generics)*)?>() -> $type {
                $item
            }
        };
    )*};
}

/// `path: fn(Parameter) -> Result;` for functions that constants can call.
macro_rules! const_functions {
    ($($function:path: fn($($parameter:ty),*) -> $result:ty;)*) => {$(
        $crate::checks::items!($function: fn($($parameter),*) -> $result;);
        const _: () = {
            const fn check() {
                let _result = $function($($crate::checks::any::<$parameter>()),*);
            }
        };
    )*};
}

/// `Struct { field: Type }` for public fields.
macro_rules! fields {
    ($($struct:ty { $($field:ident: $type:ty),* $(,)? })*) => {$(
        const _: () = {
            fn check(value: $struct) -> ($($type,)*) {
                ($(value.$field,)*)
            }
        };
    )*};
}

/// `type Type: Trait, Trait;`
macro_rules! traits {
    ($($([$($generics:tt)*])? type $type:ty: $($trait:path),+;)*) => {$(
        const _: () = {
            fn implements<Type: $($trait +)+>() {}
            fn check<$($($generics)*)?>() {
                implements::<$type>();
            }
        };
    )*};
}

/// `type Path = Type;` for aliases and re-exports.
macro_rules! aliases {
    ($($([$($generics:tt)*])? type $alias:ty = $type:ty;)*) => {$(
        const _: () = {
            // Behind `&mut`, neither type can be coerced to the other.
            fn check<$($($generics)*)?>(alias: &mut $alias) -> &mut $type {
                alias
            }
        };
    )*};
}

pub(crate) use {aliases, const_functions, fields, items, traits};

/// An argument for a call that is compiled and never made.
pub const fn any<T>() -> T {
    unreachable!()
}
