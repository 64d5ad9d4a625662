//! Has the stand-in linked as a shared object. Cargo installs only programs, so it is built as one.
//!
//! Every child of a program inherits the preload, whatever its libc. So the stand-in is linked against
//! empty libraries, and records nothing of this machine: no symbol version, and no need but that of
//! `libc.so.6`, which musl takes for its own name too. `imports.rs` has the other half of this.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rustc-check-cfg=cfg(stand_in)");
    println!("cargo::rerun-if-changed=src/bin/rawthread-stand-in/exports.map");
    println!("cargo::rerun-if-env-changed=RAWTHREAD_NO_STAND_IN");

    let variable = |name| env::var(name).unwrap_or_default();
    println!("cargo::rustc-env=TARGET={}", variable("TARGET"));
    let is_dynamic_glibc = variable("CARGO_CFG_TARGET_ENV") == "gnu"
        && !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    let is_wanted =
        variable("CARGO_FEATURE_STAND_IN") == "1" && variable("RAWTHREAD_NO_STAND_IN") != "1";
    if is_dynamic_glibc && is_wanted {
        println!("cargo::rustc-cfg=stand_in");
        let (source, out) = (variable("CARGO_MANIFEST_DIR"), variable("OUT_DIR"));
        write_empty_libraries(Path::new(&out), variable("CARGO_CFG_TARGET_ARCH") == "x86_64")?;
        // Not by `-Wl,`, which would split the path at a comma.
        let exports = format!("--version-script={source}/src/bin/rawthread-stand-in/exports.map");
        for argument in [
            "-shared",
            "-Xlinker",
            &exports,
            "-Wl,--entry=run_by_mistake",
            &format!("-L{out}"),
            "-Wl,--no-as-needed,-lc,--as-needed",
            // Its fork handlers stay registered, so it is never unloaded.
            "-Wl,-z,nodelete",
            // Some toolchains pack them by default, and glibc reads that format only from 2.36.
            "-Wl,-z,nopack-relative-relocs",
        ] {
            println!("cargo::rustc-link-arg-bin=rawthread-stand-in={argument}");
        }
    }
    Ok(())
}

/// Writes one for each library that Rust's std asks the linker for.
fn write_empty_libraries(folder: &Path, is_x86_64: bool) -> io::Result<()> {
    for name in ["gcc_s", "util", "rt", "pthread", "m", "dl"] {
        fs::write(folder.join(format!("lib{name}.so")), "/* An empty linker script. */\n")?;
    }
    fs::write(folder.join("libc.so"), empty_libc(is_x86_64))
}

/// An ELF shared object with the name `libc.so.6` and no symbols. It is written out here because
/// `cargo check` runs this script too, where there may be no linker for the target.
fn empty_libc(is_x86_64: bool) -> Vec<u8> {
    // GNU ld finds the dynamic section by its name alone. Without one, it records the file's name.
    const STRINGS: &[u8; 24] = b"\0libc.so.6\0.dynamic\0\0\0\0\0";
    let machine = if is_x86_64 { 62 } else { 183 };
    // The fields are packed into little-endian words of 64 bits.
    let section = |name: u64, kind: u64, offset, size, [link, info]: [u64; 2], entry_size| {
        [name | kind << 32, 0, 0, offset, size, link | info << 32, 8, entry_size]
    };
    let words: [&[u64]; 7] = [
        // The header: ET_DYN, with 4 section headers from offset 144, whose names are in section 1.
        &[u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0, 3 | machine << 16 | 1 << 32, 0, 0],
        &[144, 64 << 32, 64 << 16 | 4 << 32 | 1 << 48],
        // At 64 are the strings, at 88 the null symbol, and at 112 DT_SONAME and DT_NULL.
        &[0, 0, 0, 0, 0, 0, 14, 1, 0, 0],
        // The section headers: SHT_NULL, SHT_STRTAB, SHT_DYNSYM and SHT_DYNAMIC.
        &[0; 8],
        &section(0, 3, 64, 24, [0, 0], 0),
        &section(0, 11, 88, 24, [1, 1], 24),
        &section(11, 6, 112, 32, [1, 0], 16),
    ];
    let mut file: Vec<u8> = words.concat().into_iter().flat_map(u64::to_le_bytes).collect();
    file[64..88].copy_from_slice(STRINGS);
    file
}
