//! Has the stand-in linked as a shared object. Cargo installs only programs, so it is built as one.

use std::env;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(stand_in)");
    println!("cargo::rerun-if-changed=src/bin/rawthread-stand-in/exports.map");
    println!("cargo::rerun-if-env-changed=RAWTHREAD_NO_STAND_IN");

    let variable = |name| env::var(name).unwrap_or_default();
    let is_dynamic_glibc = variable("CARGO_CFG_TARGET_ENV") == "gnu"
        && !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    let is_wanted =
        variable("CARGO_FEATURE_STAND_IN") == "1" && variable("RAWTHREAD_NO_STAND_IN") != "1";
    if is_dynamic_glibc && is_wanted {
        println!("cargo::rustc-cfg=stand_in");
        let folder = variable("CARGO_MANIFEST_DIR");
        // Not by `-Wl,`, which would split the path at a comma.
        let exports = format!("--version-script={folder}/src/bin/rawthread-stand-in/exports.map");
        for argument in ["-shared", "-Xlinker", &exports, "-Wl,--entry=run_by_mistake"] {
            println!("cargo::rustc-link-arg-bin=rawthread-stand-in={argument}");
        }
    }
}
