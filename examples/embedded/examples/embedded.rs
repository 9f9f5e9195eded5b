//! Calls one library from tokio, from smol and from blocking code.
//!
//! `cargo run --example embedded`. The model is scripted.

use std::error::Error;
use std::time::Duration;

use invocant_core::Reply;
use invocant_testing::ScriptedModel;
use order_desk::{OrderDesk, Orders};

fn main() -> Result<(), Box<dyn Error>> {
    let model = ScriptedModel::from_fn(|request| match request.messages() {
        [_question, _call, orders] => Reply::text(orders.text()),
        _ => Reply::tool_call("orders", "{}"),
    });
    let desk = OrderDesk::new(model, Duration::from_secs(60))?;
    let ask = |number: u32| {
        let (desk, orders) = (desk.clone(), Orders([(number, "shipped".to_owned())].into()));
        async move { desk.answer("Where is my order?", orders).await }
    };

    let tokio = tokio::runtime::Runtime::new()?;
    println!("tokio: {}", tokio.block_on(tokio.spawn(ask(1)))??);
    println!("smol: {}", smol::block_on(smol::spawn(ask(2)))?);
    println!("blocking: {}", futures::executor::block_on(ask(3))?);
    Ok(())
}
