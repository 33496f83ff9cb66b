//! On Linux, links the binary so that it starts soon and takes little memory: each task is processes of it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| std::env::var(name).unwrap_or_default();
    let link = |argument: &str| println!("cargo::rustc-link-arg-bins={argument}");
    if !variable("TARGET").ends_with("-linux-gnu")
        || variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static")
    {
        return;
    }
    // A relocatable binary writes its tables anew at every start, which takes time and leaves them
    // private to the process. Libraries, heap and stack still get random addresses.
    link("-no-pie");
    // The unwinder, which spares each start the loading of libgcc_s.
    link("-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive");

    // The kernel maps code in blocks of 64 KiB or more, so scattered functions bring in most of the binary.
    // This script puts those that every task runs side by side. A name that is out of date only costs memory.
    // Not every linker reads such a script, so it is left out for one that the user has chosen.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let has_own_linker = !variable("RUSTC_LINKER").is_empty() || flags.contains("link");
    if variable("PROFILE") == "release" && !has_own_linker {
        println!("cargo::rerun-if-changed=hot-code.ld");
        link(&format!("-T{}/hot-code.ld", variable("CARGO_MANIFEST_DIR")));
    }
}
