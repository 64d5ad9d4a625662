//! Links the program with nothing but its own code.

fn main() {
    // Not position-independent: there is no loader to apply relocations.
    for argument in ["-nostdlib", "-static", "-no-pie"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed=../build.rs");
}
