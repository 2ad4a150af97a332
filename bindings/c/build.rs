//! Names the shared library.

fn main() {
    // The library's threads may outlive every handle, so `dlclose` must leave its code mapped.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libbellpull.so.1,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
