//! Links the binary at a fixed address on Linux.
//!
//! Each task is processes of this binary. A relocatable one writes its tables anew at every start, which takes
//! time and leaves them private to the process. Libraries, heap and stack still get random addresses.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = std::env::var("TARGET").unwrap_or_default();
    let features = std::env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if target.ends_with("-linux-gnu") && !features.contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // The unwinder, which spares each start the loading of libgcc_s.
        println!("cargo::rustc-link-arg-bins=-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive");
    }
}
