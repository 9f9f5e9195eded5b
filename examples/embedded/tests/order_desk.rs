//! The library behaves alike on tokio, on smol and under a bare `block_on`.

use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, join_all};
use invocant_core::{InvokeErrorKind, Reply};
use invocant_testing::{ScriptedModel, Step};
use order_desk::{OrderDesk, Orders};

fn everywhere(check: impl Fn() -> BoxFuture<'static, ()>) {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    tokio.block_on(tokio.spawn(check())).unwrap();
    smol::block_on(smol::spawn(check()));
    futures::executor::block_on(check());
}

fn orders(number: u32) -> Orders {
    Orders([(number, "shipped".to_owned())].into())
}

#[test]
fn each_customer_is_answered_from_their_own_orders_on_any_executor() {
    everywhere(|| {
        let model = ScriptedModel::from_fn(|request| match request.messages() {
            [_, _, orders] => Step::from(Reply::text(orders.text())),
            // The wait makes the calls overlap.
            _ => Step::from(Reply::tool_call("orders", "{}")).after(Duration::from_millis(1)),
        });
        let desk = OrderDesk::new(model, Duration::from_secs(600)).unwrap();
        async move {
            let answers = join_all((0..20).map(|number| desk.answer("?", orders(number)))).await;
            for (number, answer) in answers.into_iter().enumerate() {
                assert_eq!(answer.unwrap(), format!("order {number}: shipped"));
            }
        }
        .boxed()
    });
}

#[test]
fn a_silent_model_times_out_on_any_executor() {
    everywhere(|| {
        let model = ScriptedModel::new([Step::stall()]);
        let desk = OrderDesk::new(model, Duration::from_millis(10)).unwrap();
        async move {
            let error = desk.answer("?", orders(1)).await.unwrap_err();
            assert_eq!(error.kind(), InvokeErrorKind::Timeout);
        }
        .boxed()
    });
}
