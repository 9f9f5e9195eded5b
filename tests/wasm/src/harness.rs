//! Runs a test in those of its ways that have a counterpart here.

use invocant::executor::WasmExecutor;
use invocant::testing::Simulation;
use wasm_bindgen::prelude::{JsValue, wasm_bindgen};

use crate::{Host, Test};

/// Exports each named `async fn(Host)` as a function that gives a promise.
#[macro_export]
macro_rules! tests_on {
    ($hosts:tt: $($test:ident),+ $(,)?) => { $($crate::tests_on!(@one $hosts $test);)+ };
    (@one [$($host:ident),+] $test:ident) => {
        mod $test {
            #[wasm_bindgen::prelude::wasm_bindgen]
            pub fn $test() -> wasm_bindgen::JsValue {
                $crate::harness::run(&[$(stringify!($host)),+], |host| Box::pin(super::$test(host)))
            }
        }
    };
}

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = console)]
    fn error(text: &str);
}

pub(crate) fn run(hosts: &'static [&str], test: Test) -> JsValue {
    std::panic::set_hook(Box::new(|panic| error(&panic.to_string())));
    // An executor with one thread and a real clock is what the event loop is.
    let (is_simulated, is_real) = (hosts.contains(&"simulated"), hosts.contains(&"smol_own"));
    // With no executor there is no clock, so only the tests that are about having none run so.
    let is_bare = hosts == ["bare"];
    assert!(
        is_simulated || is_real || is_bare,
        "none of {hosts:?} has a counterpart on WebAssembly"
    );
    let both = async move {
        if is_simulated {
            let simulation = Simulation::new(0);
            simulation.block_on(test(Host::on(simulation.executor())));
        }
        if is_real {
            test(Host::on(WasmExecutor::new())).await;
        }
        if is_bare {
            test(Host(None)).await;
        }
        Ok(JsValue::UNDEFINED)
    };
    wasm_bindgen_futures::future_to_promise(both).into()
}
