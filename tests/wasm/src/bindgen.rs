//! `bindgen FILE DIRECTORY` does what `wasm-bindgen --target web FILE --out-dir DIRECTORY` does.
//!
//! That tool must have the version of the lock file's library, and brings a web server and TLS.

use std::env;
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, file, directory] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: bindgen FILE DIRECTORY".into());
    };
    Ok(wasm_bindgen_cli_support::Bindgen::new().input_path(file).web(true)?.generate(directory)?)
}
