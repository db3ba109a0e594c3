fn main() {
    // cudarc asks the loader for this name, and gets the library that is already open under it.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1");
}
