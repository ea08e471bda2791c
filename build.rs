//! Links the release binary at a fixed address on Linux. Otherwise the loader relocates 300,000 pointers at every
//! start, which takes a third of a small sync. Its libraries, heap and stacks are still placed at random.

fn main() {
    let is = |name: &str, value: &str| std::env::var(name).is_ok_and(|own| own == value);
    if is("PROFILE", "release") && is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
