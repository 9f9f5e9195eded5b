//! `bindgen FILE DIRECTORY` does what `wasm-bindgen --target web FILE --out-dir DIRECTORY` does.
//!
//! That tool must have the version of the lock file's library, and brings a web server and TLS.

use std::env;
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, file, directory] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: bindgen FILE DIRECTORY".into());
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(file).web(true)?.omit_default_module_path(false);
    Ok(bindgen.generate(directory)?)
}
